/**
 * A lazy unmount doesn't wake a kubelet that is stuck on a hung FUSE mount. Only aborting the FUSE
 * connection does. That breaks every mount of the filesystem, so it is done only if all of them
 * are about to be unmounted anyway, and nothing but the kubelet uses them.
 */
import { ignoring } from '../base/errors.js';
import { isWithin } from '../base/paths.js';
import type { Notice } from '../base/volume-error.js';
import { MNT } from '../mount/flags.js';
import { stackedOn } from '../mount/holders/match.js';
import { scanProcesses } from '../mount/holders/scan.js';
import type { Place } from '../mount/place.js';
import { placeOfMount } from '../mount/place-of-mount.js';
import { deviceOf, type MountEntry } from '../mount/table/entry.js';
import { unmountOne } from '../mount/unmount/one.js';
import type { Kubelet } from './kubelet-process.js';
import { identifyOthers } from './survey/holders.js';

const TIMEOUT_MS = 2000;

/** Not fuseblk, which has a disk below it. */
const isFuse = ({ type }: MountEntry): boolean => type === 'fuse' || type.startsWith('fuse.');

async function hasOtherUsers(
  boundary: Place,
  mount: MountEntry,
  kubelet: Kubelet,
): Promise<boolean> {
  const { namespace } = boundary;
  const scan = await scanProcesses(namespace);
  const all = scan.views.flatMap(({ table }) => table.ofDevice(mount));
  if (scan.isCutShort || all.length === 0) return true;
  // Propagated copies, here or in other namespaces, may have the root under another path.
  const tail = `/${boundary.parent.name}/${boundary.name}/`;
  if (all.some(({ target }) => !`${target}/`.includes(tail))) return true;
  // Each of these may have writes that the server has yet to take.
  const holders = await identifyOthers(namespace, [
    ...all.flatMap(({ id }) => scan.referencesByMount.get(id) ?? []),
    ...scan.strays.filter(({ device }) => device === deviceOf(mount)),
    ...stackedOn(scan, (path) => all.some(({ target }) => isWithin(path, target))),
  ]);
  return holders.some(({ pid }) => pid !== kubelet.pid);
}

export async function abortIfUnshared(
  boundary: Place,
  mount: MountEntry,
  kubelet: Kubelet,
): Promise<Notice | undefined> {
  if (!isFuse(mount) || (await hasOtherUsers(boundary, mount, kubelet))) return undefined;
  const place = placeOfMount(boundary.parent, mount).isolated();
  // The kernel aborts first, and may then find the mount busy with the callers that it has woken.
  const result = await unmountOne(place, mount.id, MNT.FORCE, { timeoutMs: TIMEOUT_MS })
    .catch((error: unknown) => ignoring('EBUSY')(error) ?? 'unmounted')
    .catch(ignoring('ENOENT', 'ENOTDIR', 'ELOOP', 'EXDEV', 'ETIMEDOUT'));
  if (result !== 'unmounted') return undefined;
  const message = `${mount.target} was unresponsive and nothing else used it, so its FUSE connection has been ended`;
  return { type: 'Warning', reason: 'ConnectionAborted', message };
}
