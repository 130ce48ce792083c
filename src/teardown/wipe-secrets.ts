/** A container's own copy of a secret's mount outlives ours, so the files are unlinked first. */
import { hasCode, ignoring } from '../base/errors.js';
import { below } from '../base/paths.js';
import { MNT } from '../mount/flags.js';
import { closeHandle, descriptorOf, type Handle } from '../mount/handle.js';
import { remount } from '../mount/mount-by-path.js';
import { MountNamespace } from '../mount/namespace.js';
import { parseOptions } from '../mount/options.js';
import { Place } from '../mount/place.js';
import { expectTmpfs, removeContents, step } from '../mount/steps.js';
import type { MountEntry } from '../mount/table/entry.js';
import type { MountTable } from '../mount/table/mount-table.js';
import { clearMounts } from '../mount/unmount/clear.js';
import type { Site } from './site.js';
import { surveyMounts } from './survey.js';

/** Secrets that were wiped under another mount, by path, so that a retry need not do it again. */
const wipedWhileHidden = new Set<string>();

export const forgetWipe = ({ place }: Site): undefined => void wipedWhileHidden.delete(place.path);

export function ownMounts({ place, isOwn }: Site, table: MountTable): MountEntry[] {
  return isOwn ? table.at(place.path).filter(isOwn) : [];
}

async function empty(tmpfs: Place): Promise<void> {
  const remove = () => tmpfs.run([expectTmpfs, removeContents]);
  if (await remove().catch(ignoring('EROFS'))) return;
  await remount(tmpfs, parseOptions(['remount', 'rw']));
  await remove();
}

/** Gives false if some files may be left, as when another mount hides them. */
export async function wipeIfVisible(site: Site, table: MountTable): Promise<boolean> {
  if (site.contents !== 'secret') return true;
  const mounts = ownMounts(site, table);
  let isWiped = mounts.length === 0;
  // Of a mount and its propagated copies, a path leads to only one.
  for (const { id } of mounts) {
    try {
      if (!isWiped) await empty(site.place.mounted(id));
      isWiped = true;
    } catch (error) {
      if (!hasCode(error, 'EXDEV', 'ENOENT')) throw error;
    }
  }
  if (isWiped) forgetWipe(site);
  return isWiped;
}

/** In a private copy of the namespace, what hides the files can be detached at no cost to anyone. */
async function wipeInCopy(site: Site): Promise<boolean> {
  const [handle] = await site.place.namespace.run([step<Handle>('copyNamespace')]);
  let copy: MountNamespace;
  try {
    copy = MountNamespace.acquire(`/proc/self/fd/${descriptorOf(handle)}`);
  } finally {
    closeHandle(handle);
  }
  try {
    const above = Place.at(copy, site.boundary.parent.path);
    const there = ({ path }: Place): Place => above.child(below(above.path, path));
    const copied = { ...site, place: there(site.place), boundary: there(site.boundary) };
    const covers = { ...surveyMounts({ ...copied, clearsCovers: true }), isSpared: site.isOwn };
    await clearMounts(covers, { flags: MNT.DETACH, shouldDetach: () => true });
    return await wipeIfVisible(copied, await copy.index.current());
  } finally {
    copy.release();
  }
}

/** Unlinks the files of our own secret tmpfs, even under a mount that can't be removed yet. */
export async function wipeSecrets(site: Site): Promise<void> {
  const { namespace, path } = site.place;
  if (site.contents !== 'secret') return;
  if ((await wipeIfVisible(site, await namespace.index.current())) || wipedWhileHidden.has(path)) {
    return;
  }
  if (!(await wipeInCopy(site))) throw new Error(`another mount hides the files in ${path}`);
  wipedWhileHidden.add(path);
}
