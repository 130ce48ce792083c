/**
 * Calls on sources, whose filesystems may never answer. A stuck call can't be taken back, and it
 * keeps a thread. So later calls on that source queue here, where they need no thread.
 */
import { aborted } from 'node:util';
import type { MountNamespace, RunOptions } from '../../mount/namespace.js';
import { tracePath } from '../../mount/trace-path.js';

/** Below the work queue's SLOT_LEASE_MS, so a hang is known before more work is started. */
const SLOW_MS = 50;
/** Each consumer may name another path on one hung mount. */
const CALLS_PER_SERVER = 8;

/** It must start its first batch with these options, before it awaits anything. */
export type SourceCall<Result> = (options: RunOptions) => Promise<Result>;

type Leave = () => void;

export class SourceQueue {
  static readonly #all = new WeakMap<MountNamespace, SourceQueue>();
  readonly #namespace: MountNamespace;
  /** A queue for each file, and one for each FUSE or network server. */
  readonly #lanes = new Map<string, { running: number; waiting: Set<() => void> }>();
  /** Counts slow calls and their waiters. At 0, a call skips the lookup of its queues. */
  #delayed = 0;

  private constructor(namespace: MountNamespace) {
    this.#namespace = namespace;
  }

  static of(namespace: MountNamespace): SourceQueue {
    const queue = SourceQueue.#all.get(namespace) ?? new SourceQueue(namespace);
    SourceQueue.#all.set(namespace, queue);
    return queue;
  }

  /** A call that `isLong`, such as a tree walk, holds up others only after it is aborted. */
  async run<Result>(
    path: string,
    { signal, isLong }: { signal: AbortSignal; isLong?: boolean },
    call: SourceCall<Result>,
  ): Promise<Result> {
    const leave = this.#delayed > 0 ? await this.#enter(path, signal) : undefined;
    if (isLong || signal.aborted) leave?.();
    signal.throwIfAborted();

    let onEnd!: () => void;
    const ended = new Promise<void>((resolve) => (onEnd = resolve));
    let turn = isLong ? undefined : leave && Promise.resolve<Leave | undefined>(leave);
    let state: 'running' | 'slow' | 'ended' = 'running';
    const onSlow = (): void => {
      if (state !== 'running') return;
      state = 'slow';
      this.#delayed++;
      turn ??= this.#enter(path, new AbortController().signal).catch(() => undefined);
    };
    const timer = isLong ? undefined : setTimeout(onSlow, SLOW_MS).unref();
    void ended.then(async () => {
      clearTimeout(timer);
      if (state === 'slow') this.#delayed--;
      state = 'ended';
      return (await turn)?.();
    });
    try {
      const result = await call({ signal, onEnd });
      onEnd();
      return result;
    } catch (error) {
      if (signal.aborted && error === signal.reason) onSlow();
      else onEnd();
      throw error;
    }
  }

  async #enter(path: string, signal: AbortSignal): Promise<Leave> {
    const tracing = tracePath(this.#namespace, path);
    const trace = await Promise.race([tracing, aborted(signal, tracing)]);
    if (!trace) throw signal.reason;
    const leaveFile = await this.#enterLane(`file ${trace.file}`, 1, signal);
    if (trace.servers.length === 0) return leaveFile;
    try {
      const leaveServer = await this.#enterLane(trace.servers.join(), CALLS_PER_SERVER, signal);
      return () => {
        leaveServer();
        leaveFile();
      };
    } catch (error) {
      leaveFile();
      throw error;
    }
  }

  async #enterLane(key: string, width: number, signal: AbortSignal): Promise<Leave> {
    signal.throwIfAborted();
    const lane = this.#lanes.get(key) ?? { running: 0, waiting: new Set() };
    this.#lanes.set(key, lane);
    if (lane.running < width) lane.running++;
    else await this.#wait(lane.waiting, signal);
    return () => {
      const [next] = lane.waiting;
      if (next) next();
      else if (--lane.running === 0) this.#lanes.delete(key);
    };
  }

  #wait(waiting: Set<() => void>, signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const end = (): void => {
        this.#delayed--;
        waiting.delete(end);
        signal.removeEventListener('abort', end);
        if (signal.aborted) reject(signal.reason as Error);
        else resolve();
      };
      this.#delayed++;
      waiting.add(end);
      signal.addEventListener('abort', end);
    });
  }
}
