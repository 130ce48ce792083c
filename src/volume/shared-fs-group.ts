/** Which of the pods that share a volume gives it its fsGroup. */
import { aborted } from 'node:util';
import type { Namespace } from '../mount/namespace.js';
import { isWithin } from '../mount/paths.js';
import { stat } from '../mount/steps.js';
import { deviceOf, type MountEntry } from '../mount/table/entry.js';
import type { MountTable } from '../mount/table/mount-table.js';
import { VolumeError } from '../spec/volume-error.js';
import { applyFsGroup, SETGID_AND_SEARCH } from './fs-group.js';
import { contentsOf, type VolumeSite } from './volume-site.js';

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
async function applyFsGroupIfFirst(site: VolumeSite, own: MountEntry): Promise<void> {
  const { namespace } = site.place;
  const table = await namespace.index.current();
  const walks: Walks = walksIn.get(namespace) ?? new Map();
  walksIn.set(namespace, walks);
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
  await applyFsGroupIfFirst(site, own);
}
