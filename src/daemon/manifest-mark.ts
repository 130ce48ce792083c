/** Remembers that a root has pods from manifests, so that a forgotten flag does not remove them. */
import type { Engine } from '../manager/engine.js';
import { readRecord, removeRecord, writeRecord, type RecordFormat } from '../store/record.js';

const MARK = 'mountwarden-manifests.json';

const FORMAT: RecordFormat<{ path: string }> = {
  version: 1,
  parse: ({ path }) => ({ path: String(path) }),
};

export async function markManifests({ root }: Engine, path: string): Promise<void> {
  const file = root.place.child(MARK);
  if ((await readRecord(FORMAT, file).catch(() => undefined))?.path === path) return;
  // A full disk must not stop the teardown that would free it.
  await writeRecord(FORMAT, file, { path }).catch(() => undefined);
}

export const unmarkManifests = ({ root }: Engine): Promise<void> =>
  removeRecord(root.place.child(MARK));

export function hasUnclaimedPods({ reconciler }: Engine): boolean {
  return reconciler.uids.some((uid) => reconciler.phaseOf(uid) === 'recovered');
}

/** For a run with no manifests: says why unclaimed pods may not be orphans, if that is so. */
export async function whyManifestsAreMissed(engine: Engine): Promise<string | undefined> {
  const mark = await readRecord(FORMAT, engine.root.place.child(MARK)).catch(() => ({
    path: 'PATH',
  }));
  if (!mark) return undefined;
  if (hasUnclaimedPods(engine)) {
    return `this root last ran with --manifests ${mark.path}. Give that again, or delete its pods by name`;
  }
  await unmarkManifests(engine);
  return undefined;
}
