import type { Engine } from '../frontends/pods/engine.js';
import { MAX_THREADS } from '../mount/namespace.js';

const STALLED_MS = 30_000;

/** One stuck volume does not make the daemon unhealthy. It is so only if no work can start. */
export function whyStalled({ core: { reconciler, root } }: Engine): string | undefined {
  const { queued, stalledForMs } = reconciler.load();
  if (stalledForMs > STALLED_MS) {
    return `${queued} operations are queued, and none has started for ${Math.round(stalledForMs / 1000)} s`;
  }
  const { stuck } = root.place.namespace.load();
  return stuck >= MAX_THREADS ? `all ${stuck} threads are stuck in the kernel` : undefined;
}
