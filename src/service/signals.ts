import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from './logger.js';

/** Under the 10 s after which container runtimes kill. */
const STOP_BOUND_MS = 5000;

const isInFileCall = (): boolean =>
  process.getActiveResourcesInfo().some((name) => name.startsWith('FSReq'));

/** Exit waits for libuv's threads, so with one stuck in a hung folder only a signal ends us. */
function leaveNow(status: number): void {
  if (isInFileCall()) process.kill(process.pid, 'SIGKILL');
  process.exit(status);
}

/**
 * Aborts at SIGTERM or SIGINT. The caller then winds down and exits. If that takes too long, or a
 * second signal comes, the process ends as it is: every step is safe to kill.
 */
export function stopSignal(logger: Logger): AbortSignal {
  const controller = new AbortController();
  const onSignal = (signal: NodeJS.Signals): void => {
    if (controller.signal.aborted) leaveNow(1);
    logger.info({ signal }, 'stopping. Every mount stays');
    controller.abort(new Error(`stopped by ${signal}`));
    setTimeout(() => {
      logger.warn('abandoning work that did not end in time');
      leaveNow(1);
    }, STOP_BOUND_MS);
  };
  process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
  // Log rotation may send this, and by default Node would open its debugger, on TCP and as root.
  process.on('SIGUSR1', () => undefined);
  return controller.signal;
}

/** Call it last before exit, which would block on a stuck file call where no timer can end it. */
export async function whenFileCallsEnd(): Promise<void> {
  while (isInFileCall()) await sleep(10);
}
