import { addon, type Handle, type Pool } from './native/addon.js';
import { createPool, dispatch, dispatchSync } from './native/dispatch.js';
import { step } from './native/step.js';

// Apart from the working threads, so that a long wait never counts as a stuck call.
let waitingPool: Pool | undefined;

/**
 * Calls `onNews` each time the descriptor is readable (or, with `priority`, raises POLLPRI), and
 * waits for it before listening again. It uses no timer and doesn't keep the process up.
 * Returns the function that stops it.
 */
export function listenForNews(
  source: { handle: Handle; priority: boolean },
  onNews: () => Promise<void> | void,
  onError: (error: unknown) => void,
): () => void {
  const pool = (waitingPool ??= createPool(null, 4096));
  const [{ wire, trigger }] = dispatchSync(pool, [
    step<{ wire: Handle; trigger: Handle }>('openTripwire'),
  ]);
  const awaitNews = step<boolean>('awaitNews', source.handle, source.priority, wire);
  let isStopped = false;

  const listen = async (): Promise<void> => {
    for (;;) {
      await dispatch(pool, [awaitNews], { keepAlive: false });
      if (!isStopped) await onNews();
      if (isStopped) return;
    }
  };
  listen().catch((error: unknown) => {
    if (!isStopped) onError(error);
  });

  return () => {
    isStopped = true;
    addon.closeHandle(trigger);
    addon.closeHandle(wire);
  };
}
