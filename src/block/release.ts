/** Unstaging, and the proof that a device is safe to detach. */
import { ignoring } from '../base/errors.js';
import { waiting } from '../base/volume-error.js';
import { detachLoop } from '../mount/block-steps.js';
import type { Place } from '../mount/place.js';
import { removeEmpty } from '../mount/steps.js';
import { isBlockBacked } from '../mount/table/entry.js';
import { readRecord, removeRecord } from '../store/record.js';
import { policyFor } from '../teardown/policy.js';
import type { Site } from '../teardown/site.js';
import { tearDown } from '../teardown/tear-down.js';
import { unmountSite } from '../teardown/unmount-site.js';
import type { StagingArea } from './area.js';
import { explainBusy, isUnclaimed, openersOf, passesSoon } from './busy.js';
import { Disk } from './disk.js';
import { loopStatusOf } from './loop.js';
import { HOLDING_FORMAT, type HeldDevice } from './records.js';
import type { BlockContext } from './request.js';
import { describeDevice, findNode } from './sysfs.js';

async function tryToRelease(area: StagingArea, device: HeldDevice): Promise<boolean> {
  const { namespace } = area.root;
  const path = await findNode(namespace, device, [device.path]);
  const withDisk = async (work: (disk: Disk) => Promise<boolean>): Promise<boolean> => {
    // Both errors mean that there is no longer a disk behind the node.
    const disk = await Disk.open(namespace, path).catch(ignoring('ENXIO', 'ENOMEDIUM'));
    return disk ? disk.use(work) : true;
  };
  if (!device.isOurLoop) return withDisk(isUnclaimed);

  // Loop devices are machine-wide, and this number may be someone else's by now.
  const isGone = async (disk: Disk): Promise<boolean> => {
    try {
      return (await loopStatusOf(disk))?.label !== area.loopLabel;
    } catch (error) {
      // The kernel gives no label unless it can stat the image, whose own disk may have failed.
      if (!device.sequence) throw error;
      return (await describeDevice(namespace, device))?.sequence !== device.sequence;
    }
  };
  await withDisk(async (disk) => {
    if (!(await isGone(disk))) await disk.place.run([detachLoop]);
    return true;
  });
  // The kernel detaches it only once nothing has it mounted, claimed or even open.
  return withDisk(isGone);
}

async function releaseDevices(area: StagingArea, wasRaw: boolean): Promise<void> {
  const { namespace } = area.root;
  for (const device of await area.heldDevices()) {
    const isFree = async (): Promise<boolean> =>
      (!wasRaw || device.isOurLoop || (await openersOf(namespace, device)).length === 0) &&
      tryToRelease(area, device);
    if (await passesSoon(isFree)) continue;
    const subject = `${area.name.id} (${device.path}) is not safe to detach`;
    throw await explainBusy(namespace, device, subject);
  }
}

/** The parents of a deeper staging path, such as aws/ZONE. The next start would see devices. */
async function removeEmptyParents(directory: Place, top: Place): Promise<void> {
  for (let at = directory.parent; at.path !== top.path; at = at.parent) {
    await at.parent.run([removeEmpty(at.name)]).catch(ignoring('ENOTEMPTY', 'ENOENT'));
  }
}

/**
 * Resolves once the device is unmounted and free, and gives whether we had it at all. It can be
 * repeated, or killed at any point.
 */
export async function unstage(area: StagingArea, context: BlockContext): Promise<boolean> {
  const { root, rawDirectory } = area;
  const stagings = await area.stagings();
  const [user] = await area.consumerMounts(stagings, await area.heldDevices());
  if (user) {
    throw waiting('DeviceInUse', `${area.name.id} is still bound at ${user.target}`);
  }
  for (const { device, mount, isRaw } of stagings) {
    if (isRaw || isBlockBacked(mount)) await area.hold(device, { isOurLoop: false });
  }

  const { notify, signal } = context;
  const policy = policyFor(root, { notify, signal, detachInMs: Infinity });
  const directories = await area.directories();
  const sites: Site[] = [
    ...directories.map((place) => ({ place, depth: 0 })),
    { place: rawDirectory, depth: 1 },
  ].map((site) => ({ ...site, boundary: site.place, contents: 'kept' }));
  const forEachSite = async (act: typeof tearDown): Promise<void> => {
    for (const site of sites) {
      const blocked = await act(site, policy);
      if (blocked) throw blocked;
    }
  };

  await forEachSite(unmountSite);
  // Removing a mount point detaches its copies in other namespaces, which would hide their users.
  const wasRaw = (await rawDirectory.run([]).catch(ignoring('ENOENT'))) !== undefined;
  await releaseDevices(area, wasRaw);
  await forEachSite(tearDown);
  for (const directory of directories) await removeEmptyParents(directory, area.directory.parent);
  const wasHeld = (await readRecord(HOLDING_FORMAT, area.holdingFile)) !== undefined;
  await removeRecord(area.holdingFile);
  return wasHeld;
}
