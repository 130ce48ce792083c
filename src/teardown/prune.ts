import type { Place } from '../mount/place.js';
import { list, locate, removeEmpty, removeTree, tolerating } from '../mount/steps.js';
import type { Site } from './site.js';

/**
 * Removes those of a directory's entries that are empty, or hold only what is empty down to
 * `depth` levels, and gives the rest. It takes two trips to a thread for each level.
 */
async function pruneEntries(
  directory: Place,
  names: readonly string[],
  depth: number,
  isBookkeeping?: Site['isBookkeeping'],
): Promise<Place[]> {
  const occupied = await removeIfEmpty(directory, names, depth > 0);
  if (depth === 0) return occupied.map(({ name }) => directory.child(name));

  const left: Place[] = [];
  for (const { name, entries } of occupied) {
    const place = directory.child(name);
    const bookkeeping = entries?.filter((entry) => isBookkeeping?.(entry)) ?? [];
    const others = entries?.filter((entry) => !isBookkeeping?.(entry)) ?? [];
    const within = others.length > 0 ? await pruneEntries(place, others, depth - 1) : [];
    // A pod's record goes last, so that a pod that is still there keeps its name.
    const finish = [
      ...bookkeeping.map((entry) => removeTree(`${name}/${entry}`)),
      tolerating(removeEmpty(name), 'ENOTEMPTY'),
    ];
    if (within.length > 0) left.push(...within);
    else if ((await directory.run(finish)).at(-1) === null) left.push(place);
  }
  return left;
}

/** Gives the names that are still there and, if asked, what is in those that are directories. */
async function removeIfEmpty(directory: Place, names: readonly string[], wantsEntries: boolean) {
  const results = await directory.run(
    names.flatMap((name) => [
      tolerating(removeEmpty(name), 'ENOTEMPTY', 'ENOENT'),
      tolerating(locate(name), 'ENOENT'),
      tolerating(list(name, wantsEntries ? undefined : 0), 'ENOENT', 'ENOTDIR', 'ELOOP'),
    ]),
  );
  return names.flatMap((name, index) =>
    results[3 * index + 1] ? [{ name, entries: results[3 * index + 2] as string[] | null }] : [],
  );
}

/** Removes a site's scaffolding and bookkeeping, and gives what is left that is neither. */
export function prune({ place, depth = 0, isBookkeeping }: Site): Promise<Place[]> {
  return pruneEntries(place.parent, [place.name], depth, isBookkeeping);
}
