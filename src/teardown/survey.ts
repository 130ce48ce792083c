import { isWithin, split } from '../base/paths.js';
import type { MountEntry } from '../mount/table/entry.js';
import type { MountTable } from '../mount/table/mount-table.js';
import type { Clearance } from '../mount/unmount/clear.js';
import type { TeardownPolicy } from './policy.js';
import type { Site } from './site.js';

/** All who share a read resume in one turn of the event loop, so there must not be thousands. */
const MAX_SHARING_A_READ = 128;
let waitingForTable = 0;

/** If this needs a read of the whole table, it lets other teardowns start and share that read. */
export async function currentTable({ place }: Site, policy: TeardownPolicy): Promise<MountTable> {
  const { index } = place.namespace;
  if (index.followsEvents) return index.current();
  if (++waitingForTable <= MAX_SHARING_A_READ) policy.context.yieldSlot?.();
  return index.current().finally(() => waitingForTable--);
}

function withDescendants(table: MountTable, tops: MountEntry[], among: MountEntry[]): MountEntry[] {
  const ids = new Set(tops.map(({ id }) => id));
  return among.filter((mount) => table.descendsFrom(mount, ids));
}

/** Mounts on the directories that lead from the boundary to the site, and so hide it. */
function coversOf(table: MountTable, { place, boundary }: Site): MountEntry[] {
  const covers: MountEntry[] = [];
  for (let at = split(place.path).parent; isWithin(at, boundary.path); at = split(at).parent) {
    covers.push(...table.at(at));
  }
  return covers;
}

/**
 * Which mounts must go for a site to be removed. It reads only the mount table, so it never waits
 * for a filesystem. With `keep`, only the mounts stacked on that one go.
 */
export function surveyMounts(site: Site, keep?: number): Clearance {
  const { place, boundary } = site;
  const { index } = place.namespace;
  const select = (table: MountTable): MountEntry[] => {
    const within = index.under(table, place.path);
    if (keep !== undefined) {
      const stacked = within.filter(
        ({ parentId, target }) => parentId === keep && target === place.path,
      );
      // It is planned too, since an unmount on top of it is repeated on top of its peers.
      const kept = within.filter(({ id }) => id === keep);
      return [...kept, ...withDescendants(table, stacked, within)];
    }
    const covers = site.clearsCovers ? coversOf(table, site) : [];
    if (covers.length === 0) return within;
    const onCovers = withDescendants(table, covers, index.under(table, boundary.path));
    return [...new Set([...onCovers, ...within])];
  };
  const isSpared = keep === undefined ? undefined : ({ id }: MountEntry) => id === keep;
  return { anchor: boundary.parent, select, isOwn: site.isOwn, isSpared };
}
