/** Giving a volume's files to the pod's fsGroup. */
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, ignoring } from '../../base/errors.js';
import type { Place } from '../../mount/place.js';
import { regroupTree, stat, type FileStatus } from '../../mount/steps.js';
import { VolumeError } from '../../base/volume-error.js';
import { writeFsGroupRecord, type FsGroupRecord } from './fs-group-record.js';
import { SourceQueue } from './source-queue.js';
import { rootOf, type VolumeSetup } from './setup.js';

const PROGRESS_EVERY_MS = 200;
const STOP_WITHIN_MS = 200;
const SETGID = 0o2000;
const FILE_BITS = 0o660;
const DIRECTORY_BITS = SETGID | 0o770;

/** Undefined for a pod with none, and for a volume that is mounted read-only. */
export const fsGroupOf = ({ fsGroup, readOnly }: VolumeSetup): number | undefined =>
  readOnly ? undefined : fsGroup;

const walkedRootOf = (setup: VolumeSetup): Place =>
  setup.top.isMountPoint ? rootOf(setup).isolatedIfFuse() : setup.place;
const statusOf = async (setup: VolumeSetup): Promise<FileStatus> =>
  (await walkedRootOf(setup).run([stat()]))[0];
const identityOf = ({ major, minor, inode }: FileStatus): string => `${major}:${minor}:${inode}`;

/** A walk keeps the mount busy, so one that is given up gets time to stop, unless it is stuck. */
async function walk(setup: VolumeSetup, gid: number): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  let ended: Promise<void> | undefined;
  let onEnd: (() => void) | undefined;
  const onStart = (entriesVisited: () => number): void => {
    ended = new Promise((resolve) => (onEnd = resolve));
    const report = (): void =>
      setup.reportProgress(
        'ApplyingFsGroup',
        `giving the files to group ${gid}: ${entriesVisited()} so far`,
      );
    timer = setInterval(report, PROGRESS_EVERY_MS).unref();
  };
  try {
    const regroup = regroupTree(gid, FILE_BITS, DIRECTORY_BITS);
    const root = walkedRootOf(setup);
    const wait = { signal: setup.signal, isLong: true };
    await SourceQueue.of(root.namespace).run(root.path, wait, (options) =>
      root.run([regroup], {
        ...options,
        onStart,
        onEnd: () => {
          options.onEnd?.();
          onEnd?.();
        },
      }),
    );
  } finally {
    clearInterval(timer);
    if (setup.signal.aborted) await Promise.race([ended, sleep(STOP_WITHIN_MS)]);
  }
}

async function walkAsFarAsPossible(setup: VolumeSetup, fsGroup: number): Promise<void> {
  try {
    await walk(setup, fsGroup);
  } catch (error) {
    if (hasCode(error, 'EINVAL')) {
      const message = `fsGroup ${fsGroup} is not a group in this user namespace: ${error.message}`;
      throw new VolumeError('FailedFsGroup', message, { cause: error });
    }
    // An immutable file, or a filesystem without owners. No retry helps, and the pod may not care.
    if (!hasCode(error, 'EPERM', 'EROFS', 'ENOTSUP')) throw error;
    const message = `not every file could be given to group ${fsGroup}: ${error.message}`;
    setup.notify({ type: 'Warning', reason: 'FsGroupIncomplete', message });
  }
}

/** `policy` is in place of the pod's fsGroupChangePolicy. */
export async function applyFsGroup(
  setup: VolumeSetup,
  fsGroup: number,
  policy = setup.fsGroupChangePolicy,
): Promise<void> {
  const root = await statusOf(setup);
  // The root changes last, so it tells whether a walk finished.
  const matches = root.gid === fsGroup && (root.mode & DIRECTORY_BITS) === DIRECTORY_BITS;
  const trustsRoot = setup.isRepair || policy === 'OnRootMismatch';
  if (!matches || !trustsRoot) await walkAsFarAsPossible(setup, fsGroup);
  await writeFsGroupRecord(setup, { fsGroup, settledOn: identityOf(root) });
}

/** Lets the pod have the volume with no walk, now and later. */
export async function leaveAsItIs(setup: VolumeSetup, fsGroup: number, why: string): Promise<void> {
  const root = await statusOf(setup);
  await writeFsGroupRecord(setup, { fsGroup, settledOn: identityOf(root) });
  if (root.gid === fsGroup) return;
  const message = `the volume and its new subPaths keep group ${root.gid}, and not fsGroup ${fsGroup}: ${why}`;
  setup.notify({ type: 'Warning', reason: 'FsGroupNotApplied', message });
}

/** Whether the pod has had this volume. A walk would then undo the owners and modes that it chose. */
export async function isFsGroupSettled(
  setup: VolumeSetup,
  fsGroup: number,
  { record, wasThere }: { record: FsGroupRecord | undefined; wasThere: boolean },
): Promise<boolean> {
  // The first release kept no records.
  const isInherited = !record && wasThere && !setup.isRepair;
  if (!isInherited && (record?.fsGroup !== fsGroup || record.settledOn === null)) return false;
  const root = await statusOf(setup);
  if (wasThere && record?.settledOn === identityOf(root)) return true;

  // Only the root can tell now. A walk leaves it two signs, and a pod's chmod or chown takes one.
  // Group 0 is no sign, and setgid alone may be another pod's work unless ours has been here since.
  const hasSetgid = (root.mode & SETGID) !== 0;
  const wasWalked =
    root.gid === fsGroup
      ? hasSetgid || fsGroup !== 0
      : hasSetgid && (isInherited || setup.isRepair);
  if (!wasWalked) return false;
  // A full disk must not fail a running pod.
  await leaveAsItIs(setup, fsGroup, 'the pod may already be running on it').catch(
    ignoring('ENOSPC', 'EDQUOT'),
  );
  return true;
}
