/** Giving a volume's files to the pod's fsGroup. */
import { aborted } from 'node:util';
import { hasCode } from '../mount/errors.js';
import type { Namespace } from '../mount/namespace.js';
import { isWithin } from '../mount/paths.js';
import type { Place } from '../mount/place.js';
import { regroupTree, stat, type Step } from '../mount/steps.js';
import { deviceOf, type MountEntry } from '../mount/table/entry.js';
import type { MountTable } from '../mount/table/mount-table.js';
import { VolumeError } from '../spec/volume-error.js';
import { contentsOf, type VolumeSite } from './volume-site.js';

const PROGRESS_EVERY_MS = 200;
const SETGID_AND_SEARCH = 0o2110;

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

function isBoundInOtherPod({ podDirectory }: VolumeSite, table: MountTable, own: MountEntry) {
  const isInOtherPod = (target: string): boolean =>
    isWithin(target, podDirectory.parent.path) && !isWithin(target, podDirectory.path);
  return table.ofDevice(own).some(({ root, target }) => root === own.root && isInOtherPod(target));
}

const directoryOf = (bind: MountEntry): string => `${deviceOf(bind)} ${bind.root}`;

/** For each directory, the bind through which it is being walked, or was. */
type Walks = Map<string, { bind: MountEntry; hasSucceeded: Promise<boolean> }>;
const walksIn = new WeakMap<Namespace, Walks>();

/** Of pods that start together the first walks, and the others take the volume as it leaves it. */
async function applyFsGroupIfFirst(
  site: VolumeSite,
  table: MountTable,
  own: MountEntry,
): Promise<void> {
  const walks: Walks = walksIn.get(site.place.namespace) ?? new Map();
  walksIn.set(site.place.namespace, walks);
  for (const [directory, { bind }] of walks) {
    const now = table.byId(bind.id);
    if (now?.target !== bind.target || directoryOf(now) !== directory) walks.delete(directory);
  }
  const key = directoryOf(own);
  for (let first; (first = walks.get(key)) && first.bind.target !== own.target;) {
    site.reportProgress('ApplyingFsGroup', 'another pod is giving the files to its group');
    const hasSucceeded = await Promise.race([first.hasSucceeded, aborted(site.signal, site)]);
    site.signal.throwIfAborted();
    if (hasSucceeded) return;
    if (walks.get(key) === first) walks.delete(key);
  }
  const applied = applyFsGroup(site, { readOnly: false });
  walks.set(key, {
    bind: own,
    hasSucceeded: applied.then(
      () => true,
      () => false,
    ),
  });
  await applied;
}

/** For a volume that pods can share. Another's fsGroup may differ, and it would lose its files. */
export async function applyFsGroupUnlessShared(site: VolumeSite, wasBound: boolean): Promise<void> {
  const { fsGroup } = site.pod.spec.securityContext;
  if (fsGroup === undefined || site.readOnly || site.isSharedWithOtherPods) return;
  const table = await site.place.namespace.index.current();
  const own = table.byId(site.top.mountId);
  if (!own) throw new VolumeError('Unmounted', `something else unmounted ${site.place.path}`);
  // After a restart no pod is ready yet. The mounts tell who shares, and the root that a walk ended.
  if (wasBound && isBoundInOtherPod(site, table, own)) {
    const [{ mode }] = await contentsOf(site).isolatedIfFuse().run([stat()]);
    if ((mode & SETGID_AND_SEARCH) === SETGID_AND_SEARCH) return;
  }
  await applyFsGroupIfFirst(site, table, own);
}
