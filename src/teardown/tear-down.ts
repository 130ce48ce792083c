import { ignoring } from '../mount/errors.js';
import { expectTmpfs, removeContents } from '../mount/steps.js';
import type { MountEntry } from '../mount/table/entry.js';
import type { VolumeError } from '../spec/volume-error.js';
import { MOUNT_APPEARED, removeFiles } from './remove-files.js';
import type { Site, TeardownPolicy } from './site.js';
import { unmountSite } from './unmount-site.js';

async function ownMounts({ place, isOwn }: Site): Promise<MountEntry[]> {
  return isOwn ? (await place.namespace.index.current()).at(place.path).filter(isOwn) : [];
}

/** Unlinks the files of our own secret tmpfs, which a holder could otherwise go on opening. */
export async function wipeSecrets(site: Site): Promise<void> {
  const { place, contents } = site;
  if (contents !== 'secret') return;
  for (const { id } of await ownMounts(site)) {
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
    // What a container has bound is then that tmpfs, and not the directory under it.
    const isInMemory = site.waitsForContainers && (await ownMounts(site)).length > 0;
    await wipeSecrets(site);
    const blocked = await unmountSite(site, policy);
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
