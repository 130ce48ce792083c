import { hasCode, ignoring } from '../mount/errors.js';
import { describeHolders, findBindsOf } from '../mount/holders.js';
import { below, isWithin, split } from '../mount/paths.js';
import * as steps from '../mount/steps.js';
import { pathInFilesystem } from '../mount/table/entry.js';
import { VolumeError } from '../spec/volume-error.js';
import { prune } from './prune.js';
import { moveToQuarantine } from './quarantine.js';
import type { Site, TeardownPolicy } from './site.js';
import { BUSY_RETRY_MS } from './unmount-site.js';

/** Emptying a directory that a container has bound would pull its files from under it. */
async function findUse({ place, boundary }: Site): Promise<VolumeError | undefined> {
  const { namespace } = place;
  const [{ mountId }] = await place.run([steps.locate()]);
  const table = await namespace.index.current();
  const host = table.byId(mountId);
  if (!host) return undefined;
  const root = pathInFilesystem(host, place.path);
  // Copies of the pod's own subPaths, in a namespace that was cloned from ours, are no use of it.
  const withinPod = `/${split(boundary.parent.path).name}/${boundary.name}/`;
  const withinSite = `${withinPod}${below(boundary.path, place.path)}/`;
  // But a container may well have the directory bound at the same path as it has here.
  const isCopy = (target: string): boolean =>
    `${target}/`.includes(withinPod) && !`${target}/`.includes(withinSite);

  const inUse = (by: string, holders?: VolumeError['holders']): VolumeError =>
    new VolumeError('InUse', `${place.path} is still bound ${by}`, {
      holders,
      retryWithinMs: BUSY_RETRY_MS,
    });
  const { holders } = await findBindsOf(namespace, { ...host, root }, isCopy);
  if (holders.length > 0) return inUse(`by ${describeHolders(holders)}`, holders);
  const binds = table
    .ofDevice(host)
    .filter((mount) => isWithin(mount.root, root) && !isCopy(mount.target));
  // A bind of something that has been deleted has nothing left to lose.
  const bound = namespace.index.reread(binds).find(({ deleted }) => !deleted);
  return bound && inUse(`at ${bound.target}`);
}

async function keepFiles(site: Site, policy: TeardownPolicy): Promise<VolumeError | undefined> {
  const left = await prune(site);
  for (const place of left) {
    // A rename would carry a mount along, out of sight.
    const { index } = place.namespace;
    if ((await index.reload()).under(place.path).length > 0) return mountAppeared(place);
    try {
      const path = await moveToQuarantine(policy.quarantine, place, policy.pod);
      const message = `${place.path} held files that are not disposable. They are now in ${path}`;
      policy.notify({ type: 'Warning', reason: 'Quarantined', message });
    } catch (error) {
      if (!(error instanceof Error && 'syscall' in error)) throw error;
      const message = `${place.path} holds files that are not disposable, and they stay there`;
      return new VolumeError('FilesKept', `${message}: ${error.message}`, { cause: error });
    }
  }
  if (left.length === 0 || (await prune(site)).length === 0) return undefined;
  return new VolumeError('FilesKept', `files keep appearing in ${site.place.path}`);
}

export const MOUNT_APPEARED = 'MountAppeared';

function mountAppeared(place: { path: string }): VolumeError {
  return new VolumeError(MOUNT_APPEARED, `a mount at or below ${place.path} is in the way`, {
    retryWithinMs: BUSY_RETRY_MS,
  });
}

/** Removes the empty directories above a path, all but the first name in it. */
function pruning(relative: string): steps.Step[] {
  const { parent } = split(relative);
  if (!parent.includes('/')) return [];
  const removal = steps.tolerating(steps.removeEmpty(parent), 'ENOTEMPTY', 'ENOENT');
  return [removal, ...pruning(parent)];
}

/** Removes a site that has no mount in it. The kernel refuses if it has one after all. */
export async function removeFiles(
  site: Site,
  policy: TeardownPolicy,
): Promise<VolumeError | undefined> {
  const { place, boundary } = site;
  try {
    if (site.contents === 'kept') return await keepFiles(site, policy);
    const use = site.waitsForContainers && (await findUse(site).catch(ignoring('ELOOP')));
    if (use) return use;
    const relative = below(boundary.parent.path, place.path);
    const removal = [steps.removeTree(relative), ...(site.prunesParents ? pruning(relative) : [])];
    await boundary.parent.run(removal, { signal: policy.signal });
    return undefined;
  } catch (error) {
    // If what leads there is missing or no directory, there is no such site.
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP') && isWithin(place.path, error.path)) {
      return undefined;
    }
    if (hasCode(error, 'EXDEV', 'EBUSY')) return mountAppeared(error);
    throw error;
  }
}
