import { totalmem } from 'node:os';
import { hasCode } from '../mount/errors.js';
import { change, list, usage } from '../mount/steps.js';
import type { Container, EmptyDirSource, Pod, PodSpec } from '../spec/objects.js';
import { waiting } from '../spec/volume-error.js';
import { ensureTmpfs, refuseIfLost } from '../volume/ensure-mount.js';
import { applyFsGroup } from '../volume/fs-group.js';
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

async function setUpInMemory(site: VolumeSite, sizeBytes: number | undefined): Promise<void> {
  refuseIfLost(site);
  try {
    await ensureTmpfs(site, { sizeBytes });
  } catch (error) {
    if (!hasCode(error, 'EINVAL') || !site.top.isMountPoint) throw error;
    const [{ usedBytes }] = await contentsOf(site).run([usage]);
    if (sizeBytes === undefined || usedBytes <= sizeBytes) throw error;
    const message = `its files take ${usedBytes} bytes, so it can't shrink to ${sizeBytes} bytes yet`;
    throw waiting('SizeLimitTooSmall', message);
  }
}

async function setUpOnDisk(site: VolumeSite, sizeLimit: number | undefined): Promise<void> {
  // Once the pod has put files there, the mode is the pod's to choose.
  const [names] = await site.place.run([list('', 1)]);
  if (names.length === 0) await site.place.run([change({ mode: 0o777 })]);
  if (sizeLimit === undefined || site.isRepair) return;
  site.notify({
    type: 'Warning',
    reason: 'SizeLimitNotEnforced',
    message: `the sizeLimit of emptyDir "${site.source.name}" can't be enforced on disk. With medium: Memory it is`,
  });
}

export const emptyDir: VolumePlugin<EmptyDirSource> = {
  name: 'kubernetes.io/empty-dir',
  contents: 'disposable',

  resolve({ emptyDir: source }, pod) {
    if (source?.medium !== 'Memory') return source;
    const sizeLimit = Math.min(source.sizeLimit ?? Infinity, memoryLimitOf(pod), MACHINE_MEMORY);
    return { medium: 'Memory', sizeLimit };
  },

  // A new sizeLimit must not cost the pod its files.
  identity: ({ medium }) => medium,

  async setUp({ medium, sizeLimit }, { site, path }) {
    if (medium === 'Memory') await setUpInMemory(site, sizeLimit);
    // Someone else's mount, which a pod with Bidirectional propagation can make on purpose.
    else if (site.top.isMountPoint) site.isCovered = true;
    else await setUpOnDisk(site, sizeLimit);
    if (!site.isCovered) await applyFsGroup(site, { readOnly: false, policy: 'OnRootMismatch' });
    return { path };
  },
};
