/** Which of the pods that share a volume gives it its fsGroup. */
import { aborted } from 'node:util';
import type { MountNamespace } from '../../mount/namespace.js';
import { below, isWithin, split } from '../../base/paths.js';
import { deviceOf, type MountEntry } from '../../mount/table/entry.js';
import { VolumeError } from '../../base/volume-error.js';
import { readFsGroupRecord, removeFsGroupRecord, writeFsGroupRecord } from './fs-group-record.js';
import { applyFsGroup, fsGroupOf, isFsGroupSettled, leaveAsItIs } from './fs-group.js';
import type { VolumeSetup } from './setup.js';

/** Whether a pod may be running on one of these binds. It need not be a pod that we were given. */
async function isInUse(setup: VolumeSetup, fsGroup: number, binds: MountEntry[]): Promise<boolean> {
  const pods = setup.consumerDirectory.parent;
  for (const { target } of binds) {
    if (!isWithin(target, pods.path) || target === setup.place.path) continue;
    const [uid = ''] = below(pods.path, target).split('/');
    const directory = split(target).name;
    const record = await readFsGroupRecord({ consumerDirectory: pods.child(uid), directory });
    if (record?.settledOn === null) continue;
    // This pod's other mounts don't keep it from changing its own group.
    if (uid !== setup.consumerDirectory.name || record?.fsGroup === fsGroup) return true;
  }
  return false;
}

/** For each directory that a pod is at work on, whether that pod came to have it. */
const turnsIn = new WeakMap<MountNamespace, Map<string, Promise<boolean>>>();

/** Of pods that start together the first walks, and the others take the volume as it leaves it. */
async function applyFsGroupIfFirst(setup: VolumeSetup, fsGroup: number): Promise<void> {
  const { namespace } = setup.place;
  const turns = turnsIn.get(namespace) ?? new Map<string, Promise<boolean>>();
  turnsIn.set(namespace, turns);
  const leave = (): Promise<void> => leaveAsItIs(setup, fsGroup, 'another pod uses it');

  const table = await namespace.index.current();
  const own = table.byId(setup.top.mountId);
  if (!own) throw new VolumeError('Unmounted', `something else unmounted ${setup.place.path}`);
  const key = `${deviceOf(own)} ${own.root}`;
  const first = turns.get(key);
  if (first) {
    setup.reportProgress('ApplyingFsGroup', 'another pod is giving the files to its group');
    const hasSucceeded = await Promise.race([first, aborted(setup.signal, setup)]);
    setup.signal.throwIfAborted();
    return hasSucceeded ? leave() : applyFsGroupIfFirst(setup, fsGroup);
  }
  const binds = table.ofDevice(own).filter(({ root }) => root === own.root);
  const turn = isInUse(setup, fsGroup, binds)
    .then((isUsed) => (isUsed ? leave() : applyFsGroup(setup, fsGroup)))
    .finally(() => turns.delete(key));
  turns.set(
    key,
    turn.then(
      () => true,
      () => false,
    ),
  );
  await turn;
}

/** For a volume that pods can share. Another's fsGroup may differ, and it would lose its files. */
export async function bindWithFsGroup(
  setup: VolumeSetup,
  bind: () => Promise<void>,
): Promise<void> {
  const fsGroup = fsGroupOf(setup);
  const wasThere = setup.top.isMountPoint;
  if (fsGroup === undefined) {
    if (wasThere) await removeFsGroupRecord(setup);
    return bind();
  }
  let record = await readFsGroupRecord(setup);
  // Before the bind, since a bind with no such record is taken for a running pod's.
  if (!wasThere && record?.fsGroup !== fsGroup) {
    record = { fsGroup, settledOn: null };
    await writeFsGroupRecord(setup, record);
  }
  await bind();
  if (await isFsGroupSettled(setup, fsGroup, { record, wasThere })) return;
  await applyFsGroupIfFirst(setup, fsGroup);
}
