/**
 * A fast path for orphans with nothing mounted and nothing to keep, which a reboot leaves by the
 * thousand. They are examined in groups, called waves, and each is removed by one batch of steps.
 */
import { mapLimited } from '../base/collections.js';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import * as layout from '../store/layout.js';
import { CSI_RECORD } from '../teardown/attribution.js';
import { siteOfConsumer } from '../teardown/consumer-directory.js';
import type { Examiner } from './examiner.js';
import type { Case } from './finding.js';
import { contentsOf, mountPointOf, type PodDirectory } from './survey/directories.js';
import {
  carryOut,
  msUntilOldEnough,
  type Repair,
  type StepReport,
  type SweepOptions,
} from './sweep.js';

const WAVE = { least: 32, most: 500 };
const REMOVALS_AT_ONCE = 8;
/** A diagnosis is trusted for as long as it took, or this long. Pods not reached get a new one. */
const LEAST_WAVE_MS = 100;

/** It deletes only what is disposable, and the kernel stops it at a mount or at any other file. */
function removalOf(pod: Place, { names, volumes, scaffolding }: PodDirectory): steps.Step[] {
  const removeTree = (path: string) => steps.removeTree(`${pod.name}/${path}`);
  const removeEmpty = (path: string) => steps.removeEmpty(`${pod.name}/${path}`);
  const removeVolume = (volume: PodDirectory['volumes'][number]): steps.Step[] => {
    const [path, mountPoint] = [layout.volumePath(volume), mountPointOf(volume)];
    if (volume.isLink || contentsOf(volume) !== 'kept') return [removeTree(path)];
    if (mountPoint === path) return [removeEmpty(path)];
    return [
      steps.tolerating(removeEmpty(mountPoint), 'ENOENT'),
      steps.tolerating(steps.unlink(`${pod.name}/${path}/${CSI_RECORD}`), 'ENOENT'),
      removeEmpty(path),
    ];
  };
  const { isBookkeeping } = siteOfConsumer(pod);
  return [
    ...volumes.flatMap(removeVolume),
    // A change to the pod's own directory resets its age, so all that may be refused comes first.
    ...scaffolding
      .filter((path) => path.includes('/'))
      .reverse()
      .map(removeEmpty),
    ...names.map((name) => (isBookkeeping?.(name) ? removeTree(name) : removeEmpty(name))),
    steps.removeEmpty(pod.name),
  ];
}

function reportOf({ path, pod, findings, actions, spared }: Case): Repair {
  const done = actions.map(({ verb, site, effect }): StepReport => {
    return { verb, path: site.place.path, unmounts: [], effect, result: 'done' };
  });
  return { path, pod, findings, spared, notices: [], outcome: 'repaired', steps: done };
}

/** Adds to `repairs`, and gives the pods that there was no time for. Undefined in doubt. */
async function removeWave(
  examiner: Examiner,
  uids: readonly string[],
  options: SweepOptions,
  repairs: Repair[],
): Promise<string[] | undefined> {
  const { pods } = examiner.root;
  const startedAt = performance.now();
  const diagnosis = await examiner.examinePods(uids);
  const { byPod, bound, doubt } = await examiner.workloads();
  if ((diagnosis.doubt ?? doubt) !== undefined) return undefined;
  const lookedAt = performance.now();
  const endsAt = lookedAt + Math.max(LEAST_WAVE_MS, lookedAt - startedAt);
  const late: string[] = [];
  await mapLimited(diagnosis.cases, REMOVALS_AT_ONCE, async (subject) => {
    const directory = subject.plainDirectory;
    if (!directory || msUntilOldEnough(subject, options) > 0) return;
    const { uid } = directory;
    if (byPod.has(uid) || bound.has(uid)) return;
    if (performance.now() > endsAt) return void late.push(uid);
    // A removal that fails may have deleted files and reset the age, so it is finished now.
    const repair = await pods.run(removalOf(pods.child(uid), directory)).then(
      () => reportOf(subject),
      () => carryOut(examiner, subject, options),
    );
    repairs.push(repair);
  });
  return late;
}

/** Reports each orphan that it tried to remove. The rest are for the diagnosis that follows. */
export async function removePlainOrphans(
  examiner: Examiner,
  options: SweepOptions,
): Promise<Repair[]> {
  const repairs: Repair[] = [];
  const queue = await examiner.unlistedWithoutMounts();
  for (let size = WAVE.most; queue.length > 0;) {
    const wave = queue.splice(0, size);
    const late = await removeWave(examiner, wave, options, repairs).catch(() => undefined);
    if (!late) break;
    queue.unshift(...late);
    const fitting = late.length > 0 ? wave.length - late.length : 2 * size;
    size = Math.max(WAVE.least, Math.min(WAVE.most, fitting));
  }
  return repairs.sort((a, b) => (a.path < b.path ? -1 : 1));
}
