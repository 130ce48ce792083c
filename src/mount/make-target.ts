import { hasCode } from '../base/errors.js';
import { split } from '../base/paths.js';
import type { RunOptions } from './namespace.js';
import { Place } from './place.js';
import { makeDirectory, type Step } from './steps.js';

/**
 * Given a mode, makes a missing directory and its parents. Gives whether it did, in which case
 * `afterwards` has run in the same trip.
 */
export async function makeTarget(
  target: Place,
  mode: number | undefined,
  options?: RunOptions,
  afterwards: readonly Step[] = [],
): Promise<boolean> {
  const { parent, name } = split(target.path);
  if (mode === undefined || name === '') return false;
  const above = Place.at(target.namespace, parent);
  if (name === '.' || name === '..') {
    await makeTarget(above, mode, options);
    return false;
  }
  for (let isFirstTry = true; ; isFirstTry = false) {
    try {
      await above.run([makeDirectory(name, { mode }), ...afterwards], options);
      return true;
    } catch (error) {
      if (hasCode(error, 'EEXIST') && error.syscall === 'mkdir') return false;
      if (!(isFirstTry && hasCode(error, 'ENOENT') && error.path === parent)) throw error;
    }
    await makeTarget(above, mode, options);
  }
}
