import type { Place } from '../place.js';
import { deviceOf, peerGroupOf, type MountEntry } from '../table/entry.js';
import type { MountTable } from '../table/mount-table.js';
import { executeUnmounts, type Obstacle, type UnmountPolicy } from './execute.js';
import { planUnmounts, sparing, type PlanInput, type UnmountPlan } from './plan.js';

export interface Clearance {
  /** A directory above all the mounts, with a resolved path. */
  anchor: Place;
  /** Picks the mounts to remove, freshly read. */
  select(table: MountTable): MountEntry[];
  isOwn?: PlanInput['isOwn'];
  /** These stay, and so do the layers beneath them. */
  isSpared?: ((mount: MountEntry) => boolean) | undefined;
}

export function planClearance(clearance: Clearance, table: MountTable): UnmountPlan[] {
  const mounts = clearance.select(table);
  const parentIds = new Set(mounts.map(({ parentId }) => parentId));
  // Joining or leaving a peer group raises no event, so read the possible peers again.
  const sharedParents = mounts.filter((mount) => parentIds.has(mount.id) && peerGroupOf(mount));
  const onePerDevice = new Map(sharedParents.map((mount) => [deviceOf(mount), mount]));
  const possiblePeers = [...onePerDevice.values()].flatMap((mount) => table.ofDevice(mount));
  clearance.anchor.namespace.index.reread(possiblePeers);
  const plans = planUnmounts({ table, mounts, isOwn: clearance.isOwn });
  return clearance.isSpared ? sparing(plans, clearance.isSpared) : plans;
}

// Someone who keeps mounting gets an error reported, not a loop without end.
const MAX_ROUNDS = 1000;

/**
 * Surveys, plans and unmounts until nothing is left or nothing more will go. One unmount can
 * remove many mounts, or uncover others, so it looks again whenever a step was passed over. A
 * caller that has just looked gives that table for the first round.
 */
export async function clearMounts(
  clearance: Clearance,
  policy: UnmountPolicy,
  surveyed?: MountTable,
): Promise<Obstacle[]> {
  const { index } = clearance.anchor.namespace;
  let isStalled = false;
  let table = surveyed ?? (await index.current());
  for (let round = 1; ; round++) {
    const plans = planClearance(clearance, table);
    if (plans.length === 0) return [];
    const { isComplete, removed, obstacles } = await executeUnmounts(
      clearance.anchor,
      plans,
      policy,
    );
    // What is inside a spared mount is planned only once nothing is on top of it.
    if ((isComplete && !clearance.isSpared) || (removed === 0 && obstacles.length > 0))
      return obstacles;
    if ((removed === 0 && isStalled) || round === MAX_ROUNDS) {
      return plans.map(({ mount }) => ({ kind: 'hidden', mount }));
    }
    isStalled = removed === 0;
    table = await (isStalled ? index.reload() : index.current());
  }
}
