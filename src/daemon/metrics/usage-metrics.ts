/** How full the volumes are. Measured when scraped, and never on a timer. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { below, isWithin } from '../../base/paths.js';
import type { Engine } from '../../frontends/pods/engine.js';
import type { VolumeStatus } from '../../frontends/pods/status.js';
import * as steps from '../../mount/steps.js';
import { hasServer } from '../../mount/table/entry.js';
import type { Metrics, Sample } from '../../service/metrics.js';

const PODS_PER_TURN = 256;

interface Measured {
  labels: { namespace: string; pod: string; volume: string };
  claimName: string | undefined;
  usage: steps.Usage;
}

const FIGURES: [suffix: string, help: string, read: (usage: steps.Usage) => number][] = [
  ['capacity_bytes', 'Capacity in bytes', ({ capacityBytes }) => capacityBytes],
  ['available_bytes', 'Available bytes', ({ availableBytes }) => availableBytes],
  ['used_bytes', 'Used bytes', ({ usedBytes }) => usedBytes],
  ['inodes', 'Inodes', ({ inodes }) => inodes],
  ['inodes_free', 'Free inodes', ({ inodesFree }) => inodesFree],
  ['inodes_used', 'Used inodes', ({ inodes, inodesFree }) => inodes - inodesFree],
];

/** Skips network and FUSE filesystems, where statfs may never return. */
async function measureVolumes(engine: Engine): Promise<Measured[]> {
  const root = engine.root.place;
  const table = await root.namespace.index.current();
  // A pod that is being replaced shares its name with the next.
  const measured = new Map<string, Measured>();
  for (const [turn, uid] of engine.consumers.uids.entries()) {
    // Pods with no mount await no system call, so thousands of them would block the event loop.
    if (turn % PODS_PER_TURN === PODS_PER_TURN - 1) await nextTurn();
    const status = engine.statusOf(uid);
    if (!status) continue;
    const { name: pod, namespace, volumes } = status;
    const wanted = engine.desired.podWithUid(uid)?.spec.volumes;
    const measure = async ({ name: volume, path, phase }: VolumeStatus): Promise<void> => {
      const layers = phase === 'ready' && isWithin(path, root.path) ? table.at(path) : [];
      const top = layers.at(-1);
      if (!top || layers.some(hasServer)) return;
      // By its id, so that a mount that has covered it since is not asked.
      const mount = root.child(below(root.path, path)).mounted(top.id);
      const [usage] = await mount.run([steps.usage]).catch(() => []);
      const claimName = wanted?.find(({ name }) => name === volume)?.persistentVolumeClaim
        ?.claimName;
      const labels = { namespace, pod, volume };
      if (usage) measured.set(`${namespace}/${pod}/${volume}`, { labels, claimName, usage });
    };
    await Promise.all(volumes.map(measure));
  }
  return [...measured.values()];
}

export function addUsageMetrics(metrics: Metrics, engine: Engine): void {
  const volumes = metrics.measured(() => measureVolumes(engine), []);
  for (const [suffix, help, read] of FIGURES) {
    metrics.gauge(`mountwarden_volume_${suffix}`, `${help} of a volume's filesystem.`, () =>
      volumes().map(({ labels, usage }): Sample => [labels, read(usage)]),
    );
    metrics.gauge(`kubelet_volume_stats_${suffix}`, `${help} of a claim's filesystem.`, () => {
      // Pods may share a claim, which counts once.
      const byClaim = new Map<string, Sample>();
      for (const { labels, claimName, usage } of volumes()) {
        if (claimName === undefined) continue;
        const claim = { namespace: labels.namespace, persistentvolumeclaim: claimName };
        byClaim.set(JSON.stringify(claim), [claim, read(usage)]);
      }
      return byClaim.values();
    });
  }
}
