/** Whether a device is in use, and by whom. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { DeviceNumber } from '../mount/block-steps.js';
import { ignoring } from '../mount/errors.js';
import {
  describeHolders,
  findHolders,
  findHoldersOfDevice,
  type Holder,
} from '../mount/holders.js';
import type { Namespace } from '../mount/namespace.js';
import { VolumeError } from '../spec/volume-error.js';
import type { Disk } from './disk.js';
import { POLL_MS } from './request.js';

const HOLDER_SCAN_MS = 2000;

/** udev opens a device after each change, and a child has our descriptors until its exec. */
const PAUSES_MS = [10, 50];

/** Whether `check` passes, now or once a passing opener has gone. */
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

async function holdersOf(namespace: Namespace, device: DeviceNumber): Promise<Holder[]> {
  return (await findHoldersOfDevice(namespace, device, { timeoutMs: HOLDER_SCAN_MS })).holders;
}

/** Other processes that have it open. They have made no claim, so an exclusive open misses them. */
export async function openersOf(namespace: Namespace, device: DeviceNumber): Promise<Holder[]> {
  const holders = await holdersOf(namespace, device);
  return holders.filter(
    ({ how, pid }) => (how === 'open device' && pid !== process.pid) || how === 'loop device',
  );
}

/** Other processes that have the file itself open, as a download or a virtual machine does. */
export async function openersOfImage({ place, path }: Disk): Promise<Holder[]> {
  const { holders } = await findHolders(place.namespace, path);
  return holders.filter(
    ({ how, pid }) => (how === 'open file' || how === 'mapped file') && pid !== process.pid,
  );
}

/** Call it with the device closed, or we would be among the holders. */
export async function explainBusy(
  namespace: Namespace,
  device: DeviceNumber,
  subject: string,
): Promise<VolumeError> {
  const holders = await holdersOf(namespace, device);
  const [mount] = (await namespace.index.current()).ofDevice(device);
  const causes = [
    mount && `it is mounted at ${mount.target}`,
    (holders.length > 0 || !mount) && `it is held by ${describeHolders(holders)}`,
  ];
  return new VolumeError('DeviceBusy', `${subject}: ${causes.filter(Boolean).join(', and ')}`, {
    holders,
    retryWithinMs: POLL_MS,
  });
}
