import { totalmem } from 'node:os';
import { change, list } from '../mount/steps.js';
import type { Container, EmptyDirSource, Pod } from '../spec/objects.js';
import { ensureTmpfs, refuseIfLost } from '../volume/ensure-mount.js';
import { applyFsGroup } from '../volume/fs-group.js';
import type { VolumePlugin } from '../volume/plugin.js';
import type { VolumeSite } from '../volume/volume-site.js';

const MACHINE_MEMORY = totalmem();

/** Infinity unless every container has a limit. Init containers run one at a time. */
function memoryLimitOf({ spec }: Pod): number {
  const limitOf = ({ resources }: Container): number => resources.limits['memory'] || Infinity;
  const together = spec.containers.reduce((sum, container) => sum + limitOf(container), 0);
  return Math.max(together, ...spec.initContainers.map(limitOf)) || Infinity;
}

async function setUpInMemory(site: VolumeSite, sizeLimit = Infinity): Promise<void> {
  refuseIfLost(site);
  const sizeBytes = Math.min(sizeLimit, memoryLimitOf(site.pod), MACHINE_MEMORY);
  await ensureTmpfs(site, { sizeBytes });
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
  resolve: (source) => source.emptyDir,
  // A new sizeLimit must not cost the pod its files.
  identity: ({ medium }) => medium,

  async setUp({ medium, sizeLimit }, { site, path }) {
    if (medium === 'Memory') await setUpInMemory(site, sizeLimit);
    // Someone else's mount, which a pod with Bidirectional propagation can make on purpose.
    else if (site.top.isMountPoint) return { path };
    else await setUpOnDisk(site, sizeLimit);
    await applyFsGroup(site, { readOnly: false, policy: 'OnRootMismatch' });
    return { path };
  },
};
