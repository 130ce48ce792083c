import { unmountStep, type UnmountResult } from '../mount-steps.js';
import type { RunOptions } from '../namespace.js';
import type { Place } from '../place.js';

/** Unmounts `target` if the mount on top there is `mountId`. */
export async function unmountOne(
  target: Place,
  mountId: number,
  flags = 0,
  options?: RunOptions,
): Promise<UnmountResult> {
  const [result] = await target.parent.run([unmountStep(target.name, flags, mountId)], options);
  return result;
}
