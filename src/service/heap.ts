/** Keeping a long-running command's heap near what it needs. A library would leave V8 alone. */
import { getHeapStatistics, setFlagsFromString } from 'node:v8';

/** On a machine with much memory, V8 lets the heap grow to four times what is live. */
export function limitHeapGrowth(): void {
  setFlagsFromString('--heap-growing-percent=25');
}

const QUIET_MS = 2000;
/** A collection stops the event loop, so it is not worth making for less. */
const WORTHWHILE_BYTES = 4 * 1024 * 1024;

const heapBytes = (): number => getHeapStatistics().total_physical_size;

/** Only the inspector's collection shrinks the heap. This session is in-process, and opens no port. */
async function shrinkHeap(): Promise<void> {
  const { Session } = await import('node:inspector/promises');
  const session = new Session();
  session.connect();
  await session.post('HeapProfiler.collectGarbage');
  // Disconnecting from within the inspector's own callback would deadlock.
  setImmediate(() => session.disconnect());
}

/**
 * V8 keeps the heap that a burst needed for minutes. This gives it back once things have been
 * quiet for a moment. Call the result at each sign of activity: without one there is no timer.
 */
export function releaseMemoryWhenQuiet(isBusy: () => boolean): () => void {
  let settledBytes = 0;
  const timer = setTimeout(() => {
    if (isBusy() || heapBytes() - settledBytes < WORTHWHILE_BYTES) return;
    // Node can be built without the inspector.
    shrinkHeap().then(
      () => (settledBytes = heapBytes()),
      () => (settledBytes = Infinity),
    );
  }, QUIET_MS).unref();
  return () => void timer.refresh();
}
