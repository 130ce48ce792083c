/**
 * Plans unmounts that stay inside the pod. The kernel repeats an unmount in every peer of the
 * mount's parent. Here /pod/vol is a recursive bind of /srv, and two mounts are stacked on `sub`:
 *
 *   20 1 8:1 / / rw - ext4 /dev/sda1 rw
 *   30 20 0:40 / /srv rw shared:5 - tmpfs srv rw
 *   31 30 0:41 / /srv/sub rw shared:6 - tmpfs lower rw
 *   32 31 0:42 / /srv/sub rw shared:7 - tmpfs upper rw
 *   40 20 0:40 / /pod/vol rw shared:5 - tmpfs srv rw
 *   41 40 0:41 / /pod/vol/sub rw shared:6 - tmpfs lower rw
 *   42 41 0:42 / /pod/vol/sub rw shared:7 - tmpfs upper rw
 *
 * Unmounting 42 would take 32 along, and 41 would take 31. So the plan for /pod/vol makes 40
 * private, recursively, and then unmounts 42, 41 and 40. A mount stacked on 40 itself would hide 40
 * from that call, so its plan would name its copy on /srv in `wouldTake`, and it would stay.
 */
import { groupBy } from '../../base/collections.js';
import { below, isWithin, join } from '../../base/paths.js';
import {
  deviceOf,
  hasServer,
  isBlockBacked,
  pathInFilesystem,
  peerGroupOf,
  type MountEntry,
} from '../table/entry.js';
import type { MountTable } from '../table/mount-table.js';

/** How one mount goes: after the mount on top of it, and after those inside it. */
export interface UnmountPlan {
  mount: MountEntry;
  top: UnmountPlan | undefined;
  /** In an order in which each can be reached. */
  inside: UnmountPlan[];
  /** It has a server, which must answer before any path below it is used. */
  needsProbe: boolean;
  /** Reaching or unmounting it may ask a server. */
  mayHang: boolean;
  /** It must be made private first, or unmounts inside it would propagate to its peers. */
  mustMakePrivate: boolean;
  /** Mounts elsewhere that would go with it, where making it private can't prevent that. */
  wouldTake: MountEntry[];
}

export interface PlanInput {
  table: MountTable;
  /** The mounts to remove, each with all that are below it. */
  mounts: readonly MountEntry[];
  /** Whether we made the mount, so that its only peers are its own propagated copies. */
  isOwn?: ((mount: MountEntry) => boolean) | undefined;
}

/** What a mount inherits from the mounts that it is inside. */
interface Above {
  outermost: MountEntry;
  mayHang: boolean;
  isMadePrivate: boolean;
}

/** The directory that a mount is attached to. Propagated copies of a mount have the same one. */
function mountPointOf(table: MountTable, mount: MountEntry): { device: number; path: string } {
  const parent = table.parentOf(mount);
  if (!parent) return { device: -1, path: mount.target };
  return { device: deviceOf(parent), path: pathInFilesystem(parent, mount.target) };
}

/** Whether `mount` is attached at or below the directory that `outer` is, by whatever path. */
function isAttachedWithin(table: MountTable, mount: MountEntry, outer: MountEntry): boolean {
  const [inner, around] = [mountPointOf(table, mount), mountPointOf(table, outer)];
  return inner.device === around.device && isWithin(inner.path, around.path);
}

function peersOf(table: MountTable, mount: MountEntry): MountEntry[] {
  const group = peerGroupOf(mount);
  if (group === undefined) return [];
  return table
    .ofDevice(mount)
    .filter((peer) => peer.id !== mount.id && peerGroupOf(peer) === group);
}

/** Orders the removal of mounts. Pure. */
export function planUnmounts({ table, mounts, isOwn }: PlanInput): UnmountPlan[] {
  const goingIds = new Set(mounts.map(({ id }) => id));
  // A mount on /a hides its sibling on /a/b, so the shorter path goes first.
  const ordered = mounts.toSorted((a, b) => a.target.length - b.target.length);
  const isOutermost = (mount: MountEntry): boolean =>
    mount.parentId === mount.id || !goingIds.has(mount.parentId);
  const childrenOf = groupBy(ordered, (mount) => (isOutermost(mount) ? undefined : mount.parentId));

  // The kernel repeats an unmount at the same directory in each peer of the mount's parent.
  const reachOf = (mount: MountEntry, parent: MountEntry, above: Above): MountEntry[] => {
    if (above.isMadePrivate || isAttachedWithin(table, mount, above.outermost)) return [];
    const { path } = mountPointOf(table, mount);
    return peersOf(table, parent)
      .filter((peer) => isWithin(path, peer.root) && !isCopyOf(peer, parent))
      .flatMap((peer) =>
        table.at(join(peer.target, below(peer.root, path))).filter((m) => m.parentId === peer.id),
      )
      .filter((taken) => !goingIds.has(taken.id));
  };
  const isCopyOf = (a: MountEntry, b: MountEntry): boolean =>
    isAttachedWithin(table, a, b) && isAttachedWithin(table, b, a);

  const topOf = (mount: MountEntry): MountEntry | undefined =>
    childrenOf.get(mount.id)?.find((child) => child.target === mount.target);

  const planLayer = (mount: MountEntry, above: Above, wouldTake: MountEntry[]): UnmountPlan => {
    const top = topOf(mount);
    const inside = (childrenOf.get(mount.id) ?? []).filter((child) => child !== top);
    const reach = (child: MountEntry): MountEntry[] => reachOf(child, mount, above);
    // Peers in other namespaces can't be seen, so in doubt make it private. Not if it has a hidden
    // propagated copy, though: no path leads to that, so only propagation can unmount it.
    const mustMakePrivate =
      inside.length > 0 &&
      !above.isMadePrivate &&
      peerGroupOf(mount) !== undefined &&
      (inside.some((child) => reach(child).length > 0) ||
        !(isOwn?.(mount) || peersOf(table, mount).some((peer) => isCopyOf(peer, mount))));
    const mayHang = above.mayHang || hasServer(mount);
    const within = { ...above, mayHang, isMadePrivate: above.isMadePrivate || mustMakePrivate };
    return {
      mount,
      top: undefined,
      inside: inside.map((child) => plan(child, within)),
      needsProbe: hasServer(mount),
      mayHang,
      mustMakePrivate,
      wouldTake,
    };
  };

  // A loop, since a leak can stack more mounts than the call stack has room for.
  const plan = (mount: MountEntry, above: Above): UnmountPlan => {
    const lowest = planLayer(mount, above, []);
    let layer = lowest;
    for (let top = topOf(mount); top; top = topOf(top)) {
      // No path leads to a covered mount, so it can't be made private before its top has gone.
      layer = layer.top = planLayer(top, above, reachOf(top, layer.mount, above));
    }
    return lowest;
  };

  return ordered
    .filter(isOutermost)
    .map((mount) => plan(mount, { outermost: mount, mayHang: false, isMadePrivate: false }));
}

/** The plan and those stacked on it, topmost first. */
export function layersOf(plan: UnmountPlan): UnmountPlan[] {
  const layers: UnmountPlan[] = [];
  for (let layer: UnmountPlan | undefined = plan; layer; layer = layer.top) layers.push(layer);
  return layers.toReversed();
}

/**
 * The part of these plans that can go now while the spared mounts stay. Those are planned too, and
 * left out only here, because an unmount on top of one is repeated on top of its peers.
 */
export function sparing(
  plans: readonly UnmountPlan[],
  isSpared: (mount: MountEntry) => boolean,
): UnmountPlan[] {
  return plans.flatMap((plan) => {
    const spared = layersOf(plan).find(({ mount }) => isSpared(mount));
    if (!spared) return plan;
    return spared.top ?? (spared.mustMakePrivate ? [] : spared.inside);
  });
}

/** The plan's mounts, in the order in which they go. */
export function mountsOf(plan: UnmountPlan): MountEntry[] {
  return layersOf(plan).flatMap(({ mount, inside }) => [...inside.flatMap(mountsOf), mount]);
}

/**
 * The first of `going` whose block device would be left with no mount in the table. A lazy detach
 * would then hide that filesystem's writers from whoever detaches the disk.
 */
export function lastMountOfDisk(
  table: MountTable,
  going: readonly MountEntry[],
): MountEntry | undefined {
  const goesToo = (other: MountEntry): boolean =>
    going.some((mount) => mount.id === other.id || isAttachedWithin(table, other, mount));
  return going.find((mount) => isBlockBacked(mount) && table.ofDevice(mount).every(goesToo));
}
