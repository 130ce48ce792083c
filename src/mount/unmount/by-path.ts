/** The library's calls that unmount and delete. None follows a symlink in the last component. */
import { hasCode, ignoring, mountError, type MountError } from '../../base/errors.js';
import { join, split } from '../../base/paths.js';
import { MNT } from '../flags.js';
import { unmountStep } from '../mount-steps.js';
import type { MountNamespace, RunOptions } from '../namespace.js';
import { Place } from '../place.js';
import * as steps from '../steps.js';
import { clearMounts } from './clear.js';
import type { Obstacle } from './execute.js';
import { lastMountOfDisk } from './plan.js';

export interface UnmountFlags {
  /** MNT_DETACH: leave the table now, and release the filesystem once nobody uses it. */
  detach?: boolean | undefined;
  /** MNT_FORCE: abort the requests in flight. It breaks every mount of that filesystem. */
  force?: boolean | undefined;
  /** Every layer and submount too. */
  recursive?: boolean | undefined;
}

function locateEntry(namespace: MountNamespace, path: string, syscall: string) {
  const { parent, name } = split(path);
  if (name === '' || name === '.' || name === '..') {
    const detail = 'the path must end in a name, not in "/", "." or ".."';
    throw mountError('EINVAL', syscall, path, detail);
  }
  return { parent: Place.at(namespace, parent), name, isolation: [parent, join(parent, name)] };
}

const notFollowed = (path: string): MountError =>
  mountError('ELOOP', 'umount2', path, 'it is a symbolic link, which is never followed here');

function toError(obstacle: Obstacle): MountError {
  const { target } = obstacle.mount;
  switch (obstacle.kind) {
    case 'failed':
      return obstacle.error;
    case 'busy':
      return mountError('EBUSY', 'umount2', target, 'findHolders tells who is using it');
    case 'hidden':
      return mountError('EBUSY', 'umount2', target, 'another mount hides it');
    case 'would-propagate': {
      const others = obstacle.wouldTake.map((mount) => mount.target).join(', ');
      return mountError('EXDEV', 'umount2', target, `it would also unmount ${others}`);
    }
    default:
      return mountError('EBUSY', 'umount2', target, `it is ${obstacle.kind}`);
  }
}

async function unmountAll(
  namespace: MountNamespace,
  path: string,
  flags: number,
  options: RunOptions,
): Promise<void> {
  const { parent, name } = locateEntry(namespace, path, 'umount2');
  const [parentPath, { mountId }] = await parent.run([steps.realPath, steps.locate()], options);
  const { index } = namespace;
  await index.exactAround(parentPath, mountId);
  const anchor = Place.at(namespace, parentPath);
  const [obstacle] = await clearMounts(
    { anchor, select: (table) => index.under(table, join(parentPath, name)) },
    {
      flags,
      signal: options.signal,
      // What lies below a mount that doesn't answer can go in no other way.
      shouldDetach: async (trouble, _mount, going) =>
        (flags & MNT.DETACH) !== 0 ||
        (trouble !== 'busy' && !lastMountOfDisk(await index.current(), going)),
    },
  );
  if (obstacle) throw toError(obstacle);
}

export async function unmount(
  namespace: MountNamespace,
  path: string,
  { detach, force, recursive }: UnmountFlags,
  options: RunOptions,
): Promise<void> {
  const { parent, name, isolation } = locateEntry(namespace, path, 'umount2');
  const flags = (detach ? MNT.DETACH : 0) | (force ? MNT.FORCE : 0);
  try {
    if (recursive) await unmountAll(namespace, path, flags, options);
    const [result] = await parent.run([unmountStep(name, flags)], { isolation, ...options });
    if (result === 'symlink') throw notFollowed(path);
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) throw error;
  }
}

export async function cleanupMountPoint(
  namespace: MountNamespace,
  path: string,
  options: RunOptions,
): Promise<void> {
  const { parent, name, isolation } = locateEntry(namespace, path, 'umount2');
  const remove = steps.tolerating(steps.removeEmpty(name), 'ENOENT');
  try {
    // One batch is enough for a mount that has no other on it or in it.
    const [result, isRemoved] = await parent.run(
      [
        steps.tolerating(unmountStep(name, 0), 'EBUSY'),
        steps.tolerating(steps.removeEmpty(name), 'EBUSY', 'ENOTEMPTY'),
      ],
      { isolation, ...options },
    );
    if (result === 'symlink') throw notFollowed(path);
    if (isRemoved) return;
    await unmountAll(namespace, path, 0, options);
    await parent.run([remove], options);
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) throw error;
  }
}

export async function removeTree(
  namespace: MountNamespace,
  path: string,
  options: RunOptions,
): Promise<void> {
  const { parent, name } = locateEntry(namespace, path, 'rmdir');
  await parent.run([steps.removeTree(name)], options).catch(ignoring('ENOENT', 'ENOTDIR'));
}
