import { ignoring } from '../mount/errors.js';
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

/** Unlinks the files of our own secret tmpfs, which a holder could otherwise go on opening. */
export async function wipeSecrets(site: Site, surveyed?: MountTable): Promise<void> {
  const { place, contents } = site;
  if (contents !== 'secret') return;
  for (const { id } of ownMounts(site, surveyed ?? (await place.namespace.index.current()))) {
    // EXDEV: it is covered, or has a mount inside. The next attempt comes after that has gone.
    await place
      .mounted(id)
      .run([expectTmpfs, removeContents])
      .catch(ignoring('EXDEV', 'ENOENT', 'EROFS'));
  }
}

/**
 * Unmounts all that is in a site, then removes it. It needs no manifest, never sleeps, and can be
 * repeated or killed at any point. Gives what blocks it, or undefined when the site is gone.
 */
export async function tearDown(
  site: Site,
  policy: TeardownPolicy,
): Promise<VolumeError | undefined> {
  const attempt = async (): Promise<VolumeError | undefined> => {
    // One look serves the attempt, since without fanotify each may read the whole table.
    const surveyed = await site.place.namespace.index.current();
    // What a container has bound is then that tmpfs, and not the directory under it.
    const isInMemory = site.waitsForContainers && ownMounts(site, surveyed).length > 0;
    await wipeSecrets(site, surveyed);
    const blocked = await unmountSite(site, policy, { surveyed });
    if (blocked) {
      await wipeSecrets(site);
      return blocked;
    }
    await policy.afterUnmount?.();
    return removeFiles(isInMemory ? { ...site, waitsForContainers: false } : site, policy);
  };

  const blocked = await attempt();
  if (blocked?.reason !== MOUNT_APPEARED) return blocked;
  // The kernel has contradicted the index, so a rename may have brought a mount here.
  await site.place.namespace.index.reload();
  return attempt();
}
