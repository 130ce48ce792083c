import { DEFAULT_NAMESPACE } from '../../drivers/kubernetes/objects.js';
import type { PodTracker } from './pod-tracker.js';
import type { PodStatus } from './status.js';

/** A pod by uid, or by name. A string is a uid, a name in "default", or "namespace/name". */
export type PodSelector =
  string | { uid: string } | { name: string; namespace?: string | undefined };

/** The pods that `replaceAll` leaves as they are, though it isn't given them. */
export type Keep = Iterable<PodSelector> | ((pod: PodStatus) => boolean);

function uidsOf(selector: PodSelector, pods: PodTracker): string[] {
  if (typeof selector === 'string') {
    const [name = '', namespace = DEFAULT_NAMESPACE] = selector.split('/').toReversed();
    return [selector, ...pods.uidsOf({ name, namespace })];
  }
  if (typeof selector === 'object' && selector !== null) {
    if ('uid' in selector && typeof selector.uid === 'string') return [selector.uid];
    if ('name' in selector && typeof selector.name === 'string') return pods.uidsOf(selector);
  }
  // One that is ignored would get a pod deleted.
  throw new TypeError('each item of keep must be a uid, a name, { uid } or { name, namespace }');
}

/** A copy, since a large change looks at it only later. */
export function keepAsOfNow(keep: Keep | undefined): Keep | undefined {
  if (keep === undefined || typeof keep === 'function') return keep;
  if (typeof keep === 'object' && keep !== null && Symbol.iterator in keep) return [...keep];
  throw new TypeError('keep must be an array or a function');
}

export function keptBy(
  keep: Keep | undefined,
  pods: PodTracker,
  statusOf: (uid: string) => PodStatus | undefined,
): (uid: string) => boolean {
  if (keep === undefined) return () => false;
  if (typeof keep === 'function') {
    return (uid) => {
      const status = statusOf(uid);
      return status !== undefined && Boolean(keep(status));
    };
  }
  const uids = new Set([...keep].flatMap((selector) => uidsOf(selector, pods)));
  return (uid) => uids.has(uid);
}
