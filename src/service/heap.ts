/** Keeping a long-running command's heap near what it needs. A library would leave V8 alone. */
import { setFlagsFromString } from 'node:v8';

/**
 * On a machine with much memory, V8 lets the heap grow to four times what is live, and the space
 * for young objects to 32 MiB or more. This limits the first, and freezes the second's size.
 */
export function limitHeapGrowth(): void {
  setFlagsFromString('--heap-growing-percent=25');
  setFlagsFromString('--semi-space-growth-factor=1');
}
