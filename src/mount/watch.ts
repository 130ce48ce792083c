import { mountError } from '../base/errors.js';
import { isWithin } from '../base/paths.js';
import type { MountNamespace } from './namespace.js';
import { holdProcess } from './native/dispatch.js';
import { resolveLeniently } from './queries.js';
import { copyOf, type MountEvent } from './table/entry.js';

const MAX_UNREAD = 200_000;

/** Events from the moment of the call, until the signal aborts or the loop is left. */
export function watchMounts(
  namespace: MountNamespace,
  under: string | undefined,
  signal: AbortSignal | undefined,
): AsyncIterableIterator<MountEvent> {
  let unread: MountEvent[] = [];
  let failure: { error: unknown } | undefined;
  let isEnded = false;
  let wake: (() => void) | undefined;

  const end = (): void => {
    isEnded = true;
    unsubscribe();
    signal?.removeEventListener('abort', end);
    wake?.();
  };
  const onError = (error: unknown): void => {
    failure ??= { error };
    end();
  };
  const onEvents = (events: MountEvent[]): void => {
    for (const event of events) unread.push(event);
    wake?.();
    if (unread.length > MAX_UNREAD) {
      onError(mountError('ENOBUFS', 'read', under ?? '/', 'mount events are not being read'));
    }
  };
  const unsubscribe = namespace.index.subscribe({ eager: true, onEvents, onError });
  signal?.addEventListener('abort', end);
  if (signal?.aborted) end();

  async function* read(): AsyncGenerator<MountEvent> {
    try {
      const directory = under === undefined ? '/' : (await resolveLeniently(namespace, under)).path;
      while (!isEnded) {
        const events = unread;
        unread = [];
        for (const { type, entry } of events) {
          if (!isEnded && isWithin(entry.target, directory)) yield { type, entry: copyOf(entry) };
        }
        if (events.length === 0) {
          const release = holdProcess();
          await new Promise<void>((resolve) => (wake = resolve));
          release();
        }
      }
      if (failure) throw failure.error;
    } finally {
      end();
    }
  }

  // A generator's own `return` would wait for a pending `next`, and do nothing before the first.
  const events = read();
  return {
    next: () => events.next(),
    return: () => {
      end();
      return events.return(undefined);
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
