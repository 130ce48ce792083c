/** If the folder's disk is unmounted, the empty directory below must not read as "no pods". */
import { isWithin } from '../../base/paths.js';
import { MountNamespace } from '../../mount/namespace.js';
import { resolveLeniently } from '../../mount/queries.js';

export interface FolderMount {
  realPath: string;
  /** Of the filesystem that the folder is on. */
  mountPoint: string;
}

export async function findFolderMount(path: string): Promise<FolderMount> {
  const { path: realPath, mountId } = await resolveLeniently(MountNamespace.own, path);
  const table = await MountNamespace.own.index.current();
  return { realPath, mountPoint: table.byId(mountId)?.target ?? '/' };
}

/** Whether the folder is now what used to lie under the mount at `former`. */
export const isUncovered = ({ realPath, mountPoint }: FolderMount, former: string): boolean =>
  isWithin(realPath, former) && !isWithin(mountPoint, former);
