import { hasCode } from '../base/errors.js';
import { mountOn } from './filesystem.js';
import { isWithheld } from './handle.js';
import type { Place } from './place.js';
import type { Identified } from './steps.js';

let allowsNoswap = true;

/** Mounts a tmpfs that stays out of swap where the kernel allows that. */
export async function mountTmpfs(
  place: Place,
  source: string,
  options: string[],
): Promise<Identified> {
  const mount = (...more: string[]): Promise<Identified> =>
    mountOn(place, { source, type: 'tmpfs', options: [...options, ...more] });
  if (!allowsNoswap || isWithheld('noswap')) return mount();
  try {
    return await mount('noswap');
  } catch (error) {
    // It needs Linux 6.4, and the first user namespace.
    if (!hasCode(error, 'EINVAL')) throw error;
    const mounted = await mount();
    allowsNoswap = false;
    return mounted;
  }
}
