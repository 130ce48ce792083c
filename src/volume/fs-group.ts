/** Giving a volume's files to the pod's fsGroup. */
import { hasCode } from '../mount/errors.js';
import type { Place } from '../mount/place.js';
import { regroupTree, stat, type Step } from '../mount/steps.js';
import { VolumeError } from '../spec/volume-error.js';
import { contentsOf, type VolumeSite } from './volume-site.js';

const PROGRESS_EVERY_MS = 200;
export const SETGID_AND_SEARCH = 0o2110;

export interface FsGroupOptions {
  /** The group gets to read, and not to write. */
  readOnly: boolean;
  /** In place of the pod's fsGroupChangePolicy. */
  policy?: 'OnRootMismatch' | undefined;
}

/** Returns only once the walk has really ended: until then it keeps the mount busy. */
async function walk(site: VolumeSite, root: Place, regroup: Step, gid: number): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  let ended: Promise<void> | undefined;
  let onEnd: (() => void) | undefined;
  const onStart = (entriesVisited: () => number): void => {
    ended = new Promise((resolve) => (onEnd = resolve));
    const report = (): void =>
      site.reportProgress(
        'ApplyingFsGroup',
        `giving the files to group ${gid}: ${entriesVisited()} so far`,
      );
    timer = setInterval(report, PROGRESS_EVERY_MS).unref();
  };
  try {
    await root.run([regroup], { signal: site.signal, onStart, onEnd: () => onEnd?.() });
  } finally {
    clearInterval(timer);
    await ended;
  }
}

/** Does nothing for a pod with no fsGroup, or a volume that is mounted read-only. */
export async function applyFsGroup(site: VolumeSite, options: FsGroupOptions): Promise<void> {
  const { fsGroup, fsGroupChangePolicy } = site.pod.spec.securityContext;
  if (fsGroup === undefined || site.readOnly) return;
  const root = site.top.isMountPoint ? contentsOf(site).isolatedIfFuse() : site.place;
  const fileBits = options.readOnly ? 0o440 : 0o660;
  const directoryBits = fileBits | SETGID_AND_SEARCH;

  // The root changes last, so it tells whether a walk finished. A repair trusts it too, since
  // another walk would undo the modes that the running pod has chosen.
  if (site.isRepair || (options.policy ?? fsGroupChangePolicy) === 'OnRootMismatch') {
    const [{ gid, mode }] = await root.run([stat()]);
    if (gid === fsGroup && (mode & directoryBits) === directoryBits) return;
  }
  try {
    await walk(site, root, regroupTree(fsGroup, fileBits, directoryBits), fsGroup);
  } catch (error) {
    if (hasCode(error, 'EINVAL')) {
      const message = `fsGroup ${fsGroup} is not a group in this user namespace: ${error.message}`;
      throw new VolumeError('FailedFsGroup', message, { cause: error });
    }
    // An immutable file, or a filesystem without owners. No retry helps, and the pod may not care.
    if (!hasCode(error, 'EPERM', 'EROFS', 'ENOTSUP')) throw error;
    const message = `not every file could be given to group ${fsGroup}: ${error.message}`;
    site.notify({ type: 'Warning', reason: 'FsGroupIncomplete', message });
  }
}
