import { mountError, type MountError } from '../../base/errors.js';
import {
  addon,
  type Failure,
  type Isolation,
  type BatchOutcome,
  type ThreadPool,
} from './addon.js';
import { inTurn, noteCallEnd, noteCallStart } from './loop-pacing.js';
import type { Results, Step } from './step.js';

export interface WaitOptions {
  /** Ends the wait. A system call that has begun goes on. */
  signal?: AbortSignal | undefined;
  /** Ends the wait with ETIMEDOUT. A system call that has begun goes on. */
  timeoutMs?: number | undefined;
}

export interface RunOptions extends WaitOptions {
  /** Needed wherever a FUSE server may be asked: see native/threads/child.h. */
  isolation?: Isolation | undefined;
  /** When an isolated batch is killed, if the kernel allows it. `timeoutMs` by default. */
  deadlineMs?: number | undefined;
  /** Names the call in a timeout's error. */
  subject?: { syscall: string; path: string } | undefined;
  /** Is given a way to count the entries that a tree walk has visited. */
  onStart?: ((entriesVisited: () => number) => void) | undefined;
  /** Is called when the batch really ends, which may be long after the wait did. */
  onEnd?: (() => void) | undefined;
  /** Whether the process stays up for the result. True by default. */
  keepAlive?: boolean | undefined;
}

// Indexed by ticket. Not a Map: when one grows, V8 links its old table to the new, so once one table
// is in the old generation, every later call's objects stay alive until a full collection.
const settlers: (((outcome: BatchOutcome) => void) | undefined)[] = [];
const freeTickets: number[] = [];
let awaited = 0;

function settle(delivered: (number | BatchOutcome)[]): void {
  for (let i = 0; i < delivered.length; i += 2) {
    const ticket = delivered[i] as number;
    const settler = settlers[ticket];
    settlers[ticket] = undefined;
    freeTickets.push(ticket);
    settler?.(delivered[i + 1] as BatchOutcome);
  }
}

const dispatcher = addon.createDispatcher((delivered) => inTurn(settle, delivered));

/** Keeps the process up until the returned function is called. */
export function holdProcess(): () => void {
  let isHeld = true;
  if (awaited++ === 0) addon.keepAlive(dispatcher, true);
  return () => {
    if (isHeld && --awaited === 0) addon.keepAlive(dispatcher, false);
    isHeld = false;
  };
}

export function toError(failure: Failure): MountError {
  return mountError(failure.errno, failure.syscall, failure.path, failure.detail);
}

export function timedOut(subject: RunOptions['subject'], timeoutMs: number): MountError {
  const detail = `no answer in ${timeoutMs} ms. The wait has ended, but the call may yet complete`;
  return mountError('ETIMEDOUT', subject?.syscall ?? 'wait', subject?.path ?? '', detail);
}

/** Runs steps in order on one of the pool's threads, and stops at the first that fails. */
export function dispatch<const Steps extends readonly Step[]>(
  pool: ThreadPool,
  steps: Steps,
  options: RunOptions = {},
): Promise<Results<Steps>> {
  return new Promise((resolve, reject) => {
    const { signal, timeoutMs, onStart, onEnd } = options;
    signal?.throwIfAborted();
    const progress =
      signal || onStart || timeoutMs !== undefined ? addon.createProgress() : undefined;
    const deadlineMs = Math.ceil(options.deadlineMs ?? timeoutMs ?? 0);
    const ticket = freeTickets.at(-1) ?? settlers.length;
    addon.submit(dispatcher, pool, ticket, steps, options.isolation ?? false, deadlineMs, progress);
    freeTickets.pop();

    const release = options.keepAlive === false ? undefined : holdProcess();
    if (release) noteCallStart();
    const stopWaiting = (): void => {
      release?.();
      clearTimeout(timer);
      signal?.removeEventListener('abort', onAbort);
    };
    const abandon = (reason: unknown): void => {
      if (progress) addon.cancel(progress);
      stopWaiting();
      reject(reason as Error);
    };
    const onAbort = (): void => abandon(signal?.reason);
    const timer =
      timeoutMs === undefined
        ? undefined
        : setTimeout(() => abandon(timedOut(options.subject, timeoutMs)), timeoutMs);
    if (!release) timer?.unref();
    signal?.addEventListener('abort', onAbort);

    settlers[ticket] = (outcome) => {
      if (release) noteCallEnd();
      stopWaiting();
      onEnd?.();
      if (Array.isArray(outcome)) resolve(outcome as Results<Steps>);
      else reject(toError(outcome));
    };
    if (progress) onStart?.(() => addon.entriesVisited(progress));
  });
}

/** Only for steps that can't block, or for callers that have asked for a synchronous call. */
export function dispatchSync<const Steps extends readonly Step[]>(
  pool: ThreadPool,
  steps: Steps,
): Results<Steps> {
  const outcome = addon.runSync(pool, steps);
  if (!Array.isArray(outcome)) throw toError(outcome);
  return outcome as Results<Steps>;
}

export function createPool(mountNamespace: string | null, maxThreads: number): ThreadPool {
  const pool = addon.createPool(mountNamespace, maxThreads);
  if ('errno' in pool) throw toError(pool);
  return pool;
}
