import { below, isWithin, split } from '../base/paths.js';
import { isBlockBacked, type MountEntry } from '../mount/table/entry.js';
import type { MountTable } from '../mount/table/mount-table.js';
import { lastMountOfDisk } from '../mount/unmount/plan.js';

/** Where a raw device is bound, below the root: in a pod's directory, or in a plugin's. */
const RAW_DEVICE =
  /^(?:(?:pods|consumers)\/[^/]+|plugins(?:\/(?!(?:mounts|globalmount)\/)[^/]+)+)\/volumeDevices\//;

/**
 * The mount among `going` that forbids a lazy detach, if any. Detaching it would hide a disk's
 * writers from whoever detaches that disk from the machine, so it stays visibly stuck.
 */
export function forbidsDetach(
  table: MountTable,
  going: readonly MountEntry[],
  stagingPath: string,
): MountEntry | undefined {
  const isStaged = (mount: MountEntry): boolean =>
    table.ofDevice(mount).some(({ target }) => isWithin(target, stagingPath));
  const root = split(stagingPath).parent;
  const isRawDevice = ({ target }: MountEntry): boolean =>
    isWithin(target, root) && RAW_DEVICE.test(below(root, target));
  const isOfStagedDevice = (mount: MountEntry): boolean =>
    (isBlockBacked(mount) && isStaged(mount)) || isRawDevice(mount);
  return going.find(isOfStagedDevice) ?? lastMountOfDisk(table, going);
}
