/** Whether a device is in use, and by whom. */
import { setTimeout as sleep } from 'node:timers/promises';
import { ignoring } from '../base/errors.js';
import type { Holder } from '../base/holder.js';
import { VolumeError, waiting } from '../base/volume-error.js';
import type { DeviceNumber } from '../mount/block-steps.js';
import { describeHolders, findHoldersOfDevice } from '../mount/holders.js';
import { nameHolders } from '../mount/holders/holder.js';
import { holdersOfDevice, holdersOfPath } from '../mount/holders/match.js';
import { scanProcesses } from '../mount/holders/scan.js';
import type { MountNamespace } from '../mount/namespace.js';
import type { Disk } from './disk.js';
import { describeDevice } from './sysfs.js';

const HOLDER_SCAN_MS = 2000;

/** udev opens a device after each change, and a child has our descriptors until its exec. */
const PAUSES_MS = [10, 50];

/** Whether `check` passes, now or after a process that opened the device briefly has closed it. */
export async function passesSoon(check: () => Promise<boolean>): Promise<boolean> {
  for (const pauseMs of PAUSES_MS) {
    if (await check()) return true;
    await sleep(pauseMs);
  }
  return check();
}

export async function isUnclaimed(disk: Disk): Promise<boolean> {
  const claimed = await disk.reopen({ exclusive: true }).catch(ignoring('EBUSY'));
  await claimed?.close();
  return claimed !== undefined;
}

/**
 * Others that have the device open, or its image, as a download or a virtual machine does. They
 * don't open it exclusively, so our O_EXCL succeeds. An empty answer permits a format or a
 * detach, so a search that runs out of time throws.
 */
export async function openersOf(
  namespace: MountNamespace,
  device: DeviceNumber & { path: string },
  image?: Disk,
): Promise<Holder[]> {
  const facts = await describeDevice(namespace, device);
  const scan = await scanProcesses(namespace);
  if (scan.isCutShort) {
    const message = `the search for processes that have ${device.path} open did not finish`;
    throw new VolumeError('DeviceBusy', message);
  }
  const nodes = facts ? [device.path, `/dev/${facts.name}`] : [device.path];
  const ofDevice = holdersOfDevice(scan, device, { nodes, departed: new Map() });
  const ofImage = image ? holdersOfPath(scan, image.path, image.status.mountId) : [];
  const openers = [
    ...ofDevice.filter(({ how }) => how === 'open device' || how === 'loop device'),
    ...ofImage.filter(({ how }) => how === 'open file' || how === 'mapped file'),
  ];
  return nameHolders(
    namespace,
    openers.filter(({ pid }) => pid !== process.pid),
  );
}

/** Call it with the device closed, or we would be among the holders. */
export async function explainBusy(
  namespace: MountNamespace,
  device: DeviceNumber,
  subject: string,
): Promise<VolumeError> {
  const { holders } = await findHoldersOfDevice(namespace, device, { timeoutMs: HOLDER_SCAN_MS });
  const [mount] = (await namespace.index.current()).ofDevice(device);
  const causes = [
    mount && `it is mounted at ${mount.target}`,
    (holders.length > 0 || !mount) && `it is held by ${describeHolders(holders)}`,
  ];
  return waiting('DeviceBusy', `${subject}: ${causes.filter(Boolean).join(', and ')}`, holders);
}
