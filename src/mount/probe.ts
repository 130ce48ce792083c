import { hasCode } from '../base/errors.js';
import type { MountNamespace, WaitOptions } from './namespace.js';
import { Place } from './place.js';
import { locate, stat, tolerating, usage, type Location } from './steps.js';

export type MountState = 'missing' | 'not-mounted' | 'mounted' | 'dead' | 'unresponsive';
export type Health = 'mounted' | 'dead' | 'unresponsive';

export const PROBE_TIMEOUT_MS = 1000;

/** Mounts and devices with a stuck probe. That holds the mount, so its numbers can't be reused. */
const unanswered = new WeakMap<MountNamespace, Set<string>>();

function healthAfter(error: unknown): 'dead' | 'unresponsive' {
  if (hasCode(error, 'ETIMEDOUT')) return 'unresponsive';
  const isDead =
    hasCode(error, 'ENOTCONN', 'ECONNABORTED', 'ECONNREFUSED', 'ESTALE', 'EIO') ||
    hasCode(error, 'EHOSTDOWN', 'ENODEV', 'EUCLEAN');
  if (isDead) return 'dead';
  throw error;
}

/**
 * Asks a mount's filesystem whether it is there, from a child process. Mounts that are known to
 * be of one `device` share a probe that is stuck.
 */
export async function probeHealth(
  mountPoint: Place,
  mountId: number,
  { signal, timeoutMs = PROBE_TIMEOUT_MS, device }: WaitOptions & { device?: number } = {},
): Promise<Health> {
  const waiting = unanswered.get(mountPoint.namespace) ?? new Set();
  unanswered.set(mountPoint.namespace, waiting);
  const key = device === undefined ? `mount ${mountId}` : `device ${device}`;
  // Asking again would only leave another thread stuck.
  if (waiting.has(key)) return 'unresponsive';

  let hasEnded = false;
  const onEnd = (): void => {
    hasEnded = true;
    waiting.delete(key);
  };
  // A filesystem that refuses the call is alive.
  const ask = [stat(), usage].map((each) => tolerating<unknown>(each, 'ENOSYS', 'EACCES', 'EPERM'));
  try {
    await mountPoint.mounted(mountId).isolated().run(ask, { signal, timeoutMs, onEnd });
    return 'mounted';
  } catch (error) {
    const health = healthAfter(error);
    if (!hasEnded) waiting.add(key);
    return health;
  }
}

export async function probeMount(
  namespace: MountNamespace,
  path: string,
  { signal, timeoutMs = PROBE_TIMEOUT_MS }: WaitOptions,
): Promise<MountState> {
  const place = Place.at(namespace, path);
  const endsAt = performance.now() + timeoutMs;
  const remaining = (): WaitOptions => ({
    signal,
    timeoutMs: Math.max(1, endsAt - performance.now()),
  });
  for (;;) {
    let location: Location;
    try {
      [location] = await place.run([locate()], remaining());
    } catch (error) {
      return hasCode(error, 'ENOENT', 'ENOTDIR') ? 'missing' : healthAfter(error);
    }
    if (!location.isMountPoint) return 'not-mounted';
    try {
      return await probeHealth(place, location.mountId, remaining());
    } catch (error) {
      // The mount has changed since we looked.
      if (!hasCode(error, 'EXDEV', 'ENOENT') || performance.now() > endsAt) throw error;
    }
  }
}
