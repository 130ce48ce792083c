/** Keeping a long-running command's heap near what it needs. A library would leave V8 alone. */
import { setFlagsFromString } from 'node:v8';

/** On a machine with much memory, V8 lets the heap grow to four times what is live. */
export function limitHeapGrowth(): void {
  setFlagsFromString('--heap-growing-percent=25');
}
