/**
 * A detach doesn't wake a kubelet that already waits on a hung FUSE mount, so the node would stay
 * frozen. Only ending the connection does. That breaks every mount of the filesystem, so it is
 * done only where the mounts that are about to go are all that it has.
 */
import { ignoring } from '../mount/errors.js';
import { MNT } from '../mount/flags.js';
import { scanProcesses } from '../mount/holders/scan.js';
import { below, split } from '../mount/paths.js';
import { deviceOf, type MountEntry } from '../mount/table/entry.js';
import type { Notice } from '../spec/volume-error.js';
import type { Site } from '../teardown/site.js';
import type { Kubelet } from './kubelet-process.js';

const TIMEOUT_MS = 2000;

/** Not fuseblk, which has a disk below it. */
const isFuse = ({ type }: MountEntry): boolean => type === 'fuse' || type.startsWith('fuse.');

export async function abortIfUnshared(
  { boundary }: Site,
  mount: MountEntry,
  kubelet: Kubelet,
): Promise<Notice | undefined> {
  if (!isFuse(mount)) return undefined;
  const { namespace, parent: anchor } = boundary;
  const scan = await scanProcesses(namespace);
  const all = scan.views.flatMap(({ table }) => table.ofDevice(mount));
  // Twins, and copies in other namespaces, spell the root in their own way.
  const tail = `/${split(anchor.path).name}/${boundary.name}`;
  const isShared = all.some(({ target }) => !`${target}/`.includes(`${tail}/`));
  // A process with a file there may have writes that the server has yet to take.
  const isHeld = [
    ...all.flatMap(({ id }) => scan.referencesByMount.get(id) ?? []),
    ...scan.strays.filter(({ device }) => device === deviceOf(mount)),
  ].some(({ pid }) => pid !== kubelet.pid);
  if (scan.isCutShort || all.length === 0 || isShared || isHeld) return undefined;

  const { parent, name } = split(below(anchor.path, mount.target));
  const place = (parent === '' ? anchor : anchor.across(parent)).child(name).isolated();
  // The kernel aborts first, and may then find the mount busy with the callers that it has woken.
  const result = await namespace.driver
    .unmount(place, mount.id, MNT.FORCE, { timeoutMs: TIMEOUT_MS })
    .catch((error: unknown) => ignoring('EBUSY')(error) ?? 'unmounted')
    .catch(ignoring('ENOENT', 'ENOTDIR', 'ELOOP', 'EXDEV', 'ETIMEDOUT'));
  if (result !== 'unmounted') return undefined;
  const message = `${mount.target} was unresponsive and nothing else used it, so its FUSE connection has been ended`;
  return { type: 'Warning', reason: 'ConnectionAborted', message };
}
