import { setTimeout as sleep } from 'node:timers/promises';
import { closeHandle, type Handle } from './handle.js';
import type { MountNamespace } from './namespace.js';
import { listenTo } from './listen.js';
import { step } from './steps.js';
import type { MountEvent } from './table/entry.js';

export interface ChangeListener {
  /** From Linux 6.15, where the kernel says which mounts came and went. */
  onEvents(events: MountEvent[]): void;
  /** Before that, where it says only that something did. Look at the paths that matter. */
  onUnknownChange(): Promise<void>;
  onError(error: unknown): void;
}

const MIN_REST_MS = 50;
const MAX_REST_MS = 30_000;
/** However often others mount, a listener spends at most one part in this many on looking. */
const REST_PER_LOOK = 50;

/** Tells of changes to the mount table, and never reads it for that. Returns what stops it. */
export function watchChanges(namespace: MountNamespace, listener: ChangeListener): () => void {
  if (namespace.index.followsEvents) return namespace.index.subscribe(listener);
  const [handle] = namespace.runSync([step<Handle>('openMountInfo')]);
  const lookAndRest = async (): Promise<void> => {
    const startedAt = performance.now();
    await listener.onUnknownChange();
    const restMs = (performance.now() - startedAt) * REST_PER_LOOK;
    await sleep(Math.min(Math.max(restMs, MIN_REST_MS), MAX_REST_MS), undefined, { ref: false });
  };
  const stop = listenTo({ handle, priority: true }, lookAndRest, (error) =>
    listener.onError(error),
  );
  return () => {
    stop();
    closeHandle(handle);
  };
}
