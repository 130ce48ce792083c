import type { Engine } from '../manager/engine.js';
import { WaitError } from '../manager/waiters.js';
import type { WaitOptions } from '../mount/namespace.js';
import { ManifestError } from '../spec/errors.js';
import { objectKey, refOf, type KubeObject } from '../spec/objects.js';
import { AppliedStore } from './applied-store.js';
import { explainLostSecrets } from './lost-secrets.js';
import { markManifests, unmarkManifests, whyManifestsAreMissed } from './manifest-mark.js';
import type { DaemonStatus } from './protocol.js';

export interface Outcome {
  /** `blocked`: only a change to the objects could take it further. */
  end: 'done' | 'blocked' | 'timeout' | 'stopped';
  status: DaemonStatus;
}

/** Converges to the manifests, together with whatever was applied through the API. */
export async function convergeOnce(
  engine: Engine,
  manifests: { path: string; objects: readonly KubeObject[] } | undefined,
  wait: WaitOptions,
): Promise<Outcome> {
  const store = await AppliedStore.open(engine.root.place);
  const objects = manifests?.objects ?? [];
  const storedUids = new Set(
    [...store.objects.values()].flatMap((each) => (each.kind === 'Pod' ? each.metadata.uid : [])),
  );
  const clashes = objects
    .filter(
      (each) =>
        store.has(refOf(each)) || (each.kind === 'Pod' && storedUids.has(each.metadata.uid)),
    )
    .map((each) => ({
      file: manifests?.path,
      object: objectKey(refOf(each)).replace('/', ' '),
      cause: 'clashes with an object that was applied through the API',
    }));
  if (clashes.length > 0) throw new ManifestError(clashes);

  if (manifests && objects.length > 0) await markManifests(engine, manifests.path);
  if (store.damage.length > 0) engine.desired.doubtAbsences(engine.reconciler.uids);
  await engine.change([...store.objects.values(), ...objects]);
  const missed = manifests ? undefined : await whyManifestsAreMissed(engine);
  const problems = [...store.damage, ...(missed ? [missed] : [])];
  if (problems.length === 0) {
    await engine.removeOrphans();
    if (objects.length === 0) await unmarkManifests(engine);
  }

  let end: Outcome['end'];
  try {
    await engine.pods.waitUntilSettled(wait, true);
    end = engine.reconciler.progress === 'done' ? 'done' : 'blocked';
  } catch (error) {
    if (!wait.signal?.aborted && !(error instanceof WaitError)) throw error;
    end = wait.signal?.aborted ? 'stopped' : 'timeout';
  }
  const { pods, devices } = engine.status();
  const explained = pods.map((pod) => explainLostSecrets(pod, store.lostSecrets));
  return { end, status: { pods: explained, devices, problems, isComplete: problems.length === 0 } };
}
