import type { WaitOptions } from '../../mount/namespace.js';
import { holdProcess } from '../../mount/native/dispatch.js';

export class WaitError extends Error {
  override readonly name = 'WaitError';
  readonly code: 'ETIMEDOUT' | 'PodFailed' | 'PodDeleted' | 'ContainerNotFound' | 'ManagerClosed';

  constructor(code: WaitError['code'], message: string) {
    super(message);
    this.code = code;
  }
}

export const closedError = (): WaitError => new WaitError('ManagerClosed', 'the manager is closed');

interface Waiter {
  check(): void;
  fail(error: unknown): void;
}

/** Promises that are checked again only when something happens to one of their topics. */
export class Waiters {
  readonly #byTopic = new Map<string, Set<Waiter>>();
  readonly #due = new Set<Waiter>();
  readonly #changes: { readonly pending: Promise<unknown> | undefined };
  #failure: Error | undefined;

  constructor(changes: { readonly pending: Promise<unknown> | undefined }) {
    this.#changes = changes;
  }

  /** Rejects with whatever `isDone` throws. */
  wait(
    topics: readonly string[],
    isDone: () => boolean,
    { timeoutMs, signal }: WaitOptions,
    describeTimeout: () => string,
  ): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      signal?.throwIfAborted();
      const release = holdProcess();
      const end = (): void => {
        release();
        clearTimeout(timer);
        signal?.removeEventListener('abort', onAbort);
        for (const topic of topics) {
          const waiters = this.#byTopic.get(topic);
          if (waiters?.delete(waiter) && waiters.size === 0) this.#byTopic.delete(topic);
        }
      };
      const waiter: Waiter = {
        fail(error) {
          end();
          reject(error as Error);
        },
        check() {
          try {
            if (!isDone()) return;
            end();
            resolve();
          } catch (error) {
            waiter.fail(error);
          }
        },
      };
      const onAbort = (): void => waiter.fail(signal?.reason);
      const onTimeout = (): void =>
        waiter.fail(
          new WaitError('ETIMEDOUT', `timed out after ${timeoutMs} ms: ${describeTimeout()}`),
        );
      const timer = timeoutMs === undefined ? undefined : setTimeout(onTimeout, timeoutMs);
      signal?.addEventListener('abort', onAbort);
      for (const topic of topics) {
        this.#byTopic.set(topic, (this.#byTopic.get(topic) ?? new Set<Waiter>()).add(waiter));
      }
      waiter.check();
    });
  }

  /** The checks run later, so that none sees a change that is half made. */
  notify(topic: string): void {
    const waiters = this.#byTopic.get(topic);
    if (!waiters) return;
    if (this.#due.size === 0) queueMicrotask(() => this.#checkDue());
    for (const waiter of waiters) this.#due.add(waiter);
  }

  /** Later waits fail with it too. */
  failAll(error: Error): void {
    this.#failure = error;
    for (const waiters of this.#byTopic.values()) for (const waiter of waiters) waiter.fail(error);
  }

  #checkDue(): void {
    const { pending } = this.#changes;
    if (pending) return void pending.then(() => this.#checkDue());
    const due = [...this.#due];
    this.#due.clear();
    for (const waiter of due) waiter.check();
  }
}
