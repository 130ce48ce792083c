/**
 * Removing a mount point lazily detaches its copies in other mount namespaces. A copy that is in
 * use then keeps the disk busy, and no mount table shows it any more. So users are sought first.
 */
import { groupBy } from '../base/collections.js';
import { VolumeError } from '../base/volume-error.js';
import { describeHolders } from '../mount/holders.js';
import { holdersOfDevice } from '../mount/holders/match.js';
import { scanProcesses } from '../mount/holders/scan.js';
import { deviceOf, isBlockBacked } from '../mount/table/entry.js';
import { lastMountOfDisk } from '../mount/unmount/plan.js';
import type { Site } from '../teardown/site.js';
import { identifyOthers } from './survey/holders.js';
import { isKubeletsCopy } from './survey/workloads.js';

/** Who would still use a disk once its last mount here, which is in the site, had gone. */
export async function findDiskUsers({ place }: Site): Promise<VolumeError | undefined> {
  const { namespace } = place;
  const table = await namespace.index.current();
  const disks = groupBy(table.under(place.path).filter(isBlockBacked), deviceOf);
  for (const mounts of disks.values()) {
    const disk = lastMountOfDisk(table, mounts);
    if (!disk) continue;
    const scan = await scanProcesses(namespace);
    const subject = `${disk.target} stays, since`;
    if (scan.isCutShort) {
      const message = `${subject} the search for users of ${disk.source} did not finish`;
      return new VolumeError('Busy', message);
    }
    const found = holdersOfDevice(scan, disk, { nodes: [], departed: namespace.index.departed });
    const users = found.filter(
      ({ how, path = '', unconfirmed }) =>
        // A FUSE server has its disk open until the unmount.
        !unconfirmed &&
        how !== 'open device' &&
        !(how === 'mount namespace' && isKubeletsCopy({ target: path })),
    );
    const holders = await identifyOthers(namespace, users);
    if (holders.length === 0) continue;
    const message = `${subject} ${disk.source} is still held by ${describeHolders(holders)}`;
    return new VolumeError('Busy', message, { holders });
  }
  return undefined;
}
