import { setTimeout as sleep } from 'node:timers/promises';
import { addon, type Handle, type ThreadPool } from './native/addon.js';
import { createPool, dispatch, dispatchSync } from './native/dispatch.js';
import { step } from './native/step.js';

// Apart from the working threads, so that a long wait never counts as a stuck call.
let waitingPool: ThreadPool | undefined;

const RETRY_MS = 1000;

/** With `priority`, the descriptor signals by POLLPRI, as mountinfo does, and not by having data. */
export interface Pollable {
  handle: Handle;
  priority: boolean;
}

/**
 * Calls `onReadable` each time the descriptor signals, and waits for it before listening again. A
 * call that fails is repeated, since it may have consumed the event. Returns the function that
 * stops it. It doesn't keep the process up.
 */
export function listenTo(
  source: Pollable,
  onReadable: () => Promise<void> | void,
  onError: (error: unknown) => void,
): () => void {
  const pool = (waitingPool ??= createPool(null, 4096));
  const [{ readEnd, writeEnd }] = dispatchSync(pool, [
    step<{ readEnd: Handle; writeEnd: Handle }>('openStopPipe'),
  ]);
  const awaitReadable = step<boolean>('awaitReadable', source.handle, source.priority, readEnd);
  let isStopped = false;

  const listen = async (): Promise<void> => {
    for (let hasFailed = false; ;) {
      try {
        if (hasFailed) await sleep(RETRY_MS, undefined, { ref: false });
        else await dispatch(pool, [awaitReadable], { keepAlive: false });
        if (!isStopped) await onReadable();
        hasFailed = false;
      } catch (error) {
        if (!isStopped && !hasFailed) onError(error);
        hasFailed = true;
      }
      if (isStopped) return;
    }
  };
  void listen();

  return () => {
    isStopped = true;
    addon.closeHandle(writeEnd);
    addon.closeHandle(readEnd);
  };
}
