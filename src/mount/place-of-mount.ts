import { below, split } from '../base/paths.js';
import type { Place } from './place.js';
import type { MountEntry } from './table/entry.js';

/** A mount's target, reached from a directory above it across any mounts between. */
export function placeOfMount(top: Place, { target }: MountEntry): Place {
  const { parent, name } = split(below(top.path, target));
  return (parent === '' ? top : top.across(parent)).child(name);
}
