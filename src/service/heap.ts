/** Keeping a long-running command's heap near what it needs. A library would leave V8 alone. */
import { setFlagsFromString } from 'node:v8';
import { MountNamespace } from '../mount/namespace.js';
import { step } from '../mount/steps.js';

/**
 * On a machine with much memory, V8 lets the heap grow to four times what is live, and the space
 * for young objects to 32 MiB or more. This limits the first, and freezes the second's size.
 */
export function limitHeapGrowth(): void {
  setFlagsFromString('--heap-growing-percent=25');
  setFlagsFromString('--semi-space-growth-factor=1');
}

/** For after a burst, such as a start or a large manifest. If no thread is free, nothing is lost. */
export function returnFreeMemory(): void {
  MountNamespace.own.run([step('returnFreeMemory')], { keepAlive: false }).catch(() => undefined);
}
