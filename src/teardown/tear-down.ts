import { hasCode } from '../mount/errors.js';
import { expectTmpfs, removeContents } from '../mount/steps.js';
import type { MountEntry } from '../mount/table/entry.js';
import type { MountTable } from '../mount/table/mount-table.js';
import type { VolumeError } from '../spec/volume-error.js';
import { MOUNT_APPEARED, removeFiles } from './remove-files.js';
import type { Site, TeardownPolicy } from './site.js';
import { unmountSite } from './unmount-site.js';

function ownMounts({ place, isOwn }: Site, table: MountTable): MountEntry[] {
  return isOwn ? table.at(place.path).filter(isOwn) : [];
}

/**
 * Unlinks the files of our own secret tmpfs, which a holder could otherwise go on opening. Gives
 * false if some may be left, as when another mount hides them.
 */
export async function wipeSecrets(site: Site, surveyed?: MountTable): Promise<boolean> {
  const { place, contents } = site;
  if (contents !== 'secret') return true;
  const mounts = ownMounts(site, surveyed ?? (await place.namespace.index.current()));
  // Of a mount and its propagated twins, a path leads to only one.
  for (const { id } of mounts) {
    try {
      await place.mounted(id).run([expectTmpfs, removeContents]);
      return true;
    } catch (error) {
      if (!hasCode(error, 'EXDEV', 'ENOENT', 'EROFS')) throw error;
    }
  }
  return mounts.length === 0;
}

/** Once our own mount has gone, nothing leads to the files that a container still sees. */
async function uncoverAndWipe(
  site: Site,
  policy: TeardownPolicy,
): Promise<VolumeError | undefined> {
  const blocked = await unmountSite(site, policy, { sparesOwn: true });
  await wipeSecrets(site);
  return blocked;
}

/**
 * Unmounts all that is in a site, then removes it. It needs no manifest, never sleeps, and can be
 * repeated or killed at any point. Gives what blocks it, or undefined when the site is gone.
 * One look at the table serves an attempt, since without fanotify each may read all of it. A caller
 * that has only just looked gives that.
 */
export async function tearDown(
  site: Site,
  policy: TeardownPolicy,
  { surveyed: given }: { surveyed?: MountTable | undefined } = {},
): Promise<VolumeError | undefined> {
  const { index } = site.place.namespace;
  const attempt = async (surveyed: MountTable): Promise<VolumeError | undefined> => {
    // What a container has bound is then that tmpfs, and not the directory under it.
    const isInMemory = site.waitsForContainers && ownMounts(site, surveyed).length > 0;
    const blocked = (await wipeSecrets(site, surveyed))
      ? await unmountSite(site, policy, { surveyed })
      : ((await uncoverAndWipe(site, policy)) ?? (await unmountSite(site, policy)));
    if (blocked) return blocked;
    await policy.afterUnmount?.();
    return removeFiles(isInMemory ? { ...site, waitsForContainers: false } : site, policy);
  };

  const blocked = await attempt(given ?? (await index.current()));
  if (blocked?.reason !== MOUNT_APPEARED) return blocked;
  // The kernel has contradicted the index, so a rename may have brought a mount here.
  return attempt(await index.reload());
}
