import { totalmem } from 'node:os';
import { hasCode } from '../mount/errors.js';
import { change, list, stat, usage } from '../mount/steps.js';
import type { Container, EmptyDirSource, Pod, PodSpec } from '../spec/objects.js';
import { waiting } from '../spec/volume-error.js';
import { ensureTmpfs, refuseIfLost } from '../volume/ensure-mount.js';
import { readFsGroupRecord } from '../volume/fs-group-record.js';
import { applyFsGroup, fsGroupOf, isFsGroupSettled } from '../volume/fs-group.js';
import type { VolumePlugin } from '../volume/plugin.js';
import { contentsOf, type VolumeSite } from '../volume/volume-site.js';

const MACHINE_MEMORY = totalmem();

/** The most that the containers can use at once. Infinity unless every one has a limit. */
function peakOfContainers({ containers, initContainers }: PodSpec): number {
  const limitOf = ({ resources }: Container): number => resources.limits['memory'] || Infinity;
  let sidecars = 0;
  let peak = 0;
  // Init containers run one at a time, beside the sidecars that have started before them.
  for (const container of initContainers) {
    peak = Math.max(peak, sidecars + limitOf(container));
    if (container.restartPolicy === 'Always') sidecars += limitOf(container);
  }
  const running = containers.reduce((sum, container) => sum + limitOf(container), sidecars);
  return Math.max(peak, running) || Infinity;
}

/** What the kubelet gives the pod's cgroup. */
function memoryLimitOf({ spec }: Pod): number {
  const limit = spec.resources?.limits['memory'] || peakOfContainers(spec);
  return limit + (spec.overhead?.['memory'] ?? 0);
}

/** Gives whether it was there already. */
async function setUpInMemory(
  site: VolumeSite,
  { sizeLimit: sizeBytes, mode }: EmptyDirSource,
): Promise<boolean> {
  refuseIfLost(site);
  const wasThere = site.top.isMountPoint;
  try {
    await ensureTmpfs(site, { sizeBytes }, mode);
    return wasThere;
  } catch (error) {
    if (!hasCode(error, 'EINVAL') || !site.top.isMountPoint) throw error;
    const [{ usedBytes }] = await contentsOf(site).run([usage]);
    if (sizeBytes === undefined || usedBytes <= sizeBytes) throw error;
    const message = `its files take ${usedBytes} bytes, so it can't shrink to ${sizeBytes} bytes yet`;
    throw waiting('SizeLimitTooSmall', message);
  }
}

/** Gives whether it was there already. Its mode is then the pod's to choose. */
async function setUpOnDisk(
  site: VolumeSite,
  { sizeLimit, mode = 0o777 }: EmptyDirSource,
): Promise<boolean> {
  const [names, found] = await site.place.run([list('', 1), stat()]);
  // A directory is made 0700, and then given the mode of its parents.
  const isAsMade =
    found.uid === process.geteuid?.() && [0o700, site.parentMode].includes(found.mode & 0o7777);
  const isNew = names.length === 0 && isAsMade;
  if (isNew) await site.place.run([change({ mode })]);
  if (sizeLimit !== undefined && !site.isRepair) {
    site.notify({
      type: 'Warning',
      reason: 'SizeLimitNotEnforced',
      message: `the sizeLimit of emptyDir "${site.source.name}" can't be enforced on disk. With medium: Memory it is`,
    });
  }
  return !isNew;
}

async function applyFsGroupOnce(site: VolumeSite, wasThere: boolean): Promise<void> {
  const fsGroup = fsGroupOf(site);
  if (fsGroup === undefined) return;
  if (wasThere) {
    const record = await readFsGroupRecord(site);
    if (await isFsGroupSettled(site, fsGroup, { record, wasThere })) return;
  }
  await applyFsGroup(site, fsGroup, 'OnRootMismatch');
}

/** As in Kubernetes a mode is for a new volume, but nobody must take a live one for closed. */
async function warnIfMoreOpen(site: VolumeSite, mode: number): Promise<void> {
  const [found] = await contentsOf(site).run([stat()]);
  const allowed = mode | (fsGroupOf(site) === undefined ? 0 : 0o770);
  if ((found.mode & 0o777 & ~allowed) === 0) return;
  const message = `it stays ${(found.mode & 0o7777).toString(8)}, since mode ${mode.toString(8)} is given only to a new emptyDir`;
  site.notify({ type: 'Warning', reason: 'ModeNotApplied', message });
}

export const emptyDir: VolumePlugin<EmptyDirSource> = {
  name: 'kubernetes.io/empty-dir',
  contents: 'disposable',

  resolve({ emptyDir: source }, pod) {
    if (source?.medium !== 'Memory') return source;
    const sizeLimit = Math.min(source.sizeLimit ?? Infinity, memoryLimitOf(pod), MACHINE_MEMORY);
    return { ...source, sizeLimit };
  },

  // A new sizeLimit or mode must not cost the pod its files.
  identity: ({ medium }) => medium,

  async setUp(source, { site, path }) {
    const isInMemory = source.medium === 'Memory';
    // Someone else's mount, which a pod with Bidirectional propagation can make on purpose.
    site.isCovered = !isInMemory && site.top.isMountPoint;
    if (site.isCovered) return { path };
    const wasThere = await (isInMemory ? setUpInMemory : setUpOnDisk)(site, source);
    if (site.isCovered) return { path };
    await applyFsGroupOnce(site, wasThere);
    if (wasThere && source.mode !== undefined) await warnIfMoreOpen(site, source.mode);
    return { path };
  },
};
