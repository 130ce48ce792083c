/** How full the volumes and the quarantine are. Measured when scraped, and never on a timer. */
import { constants } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Engine } from '../manager/engine.js';
import { ignoring } from '../mount/errors.js';
import { below, isWithin } from '../mount/paths.js';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import { hasServer } from '../mount/table/entry.js';
import type { Labels, Metrics, Sample } from '../service/metrics.js';
import { QUARANTINE } from '../spec/layout.js';

/** A scrape waits this long, and then gets the last figures. */
const PATIENCE_MS = 2000;
const BATCH = 64;

interface Measured {
  labels: Labels;
  claim: Labels | undefined;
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

/** Only of mounts whose filesystem has no server: statfs of any other may never return. */
async function measureVolumes(engine: Engine): Promise<Measured[]> {
  const root = engine.root.place;
  const table = await root.namespace.index.current();
  const measured: Measured[] = [];
  for (const { name: pod, namespace, uid, volumes } of engine.status().pods) {
    const wanted = engine.desired.podWithUid(uid)?.spec.volumes;
    const measure = async ({
      name: volume,
      path,
      phase,
    }: (typeof volumes)[number]): Promise<void> => {
      const layers = phase === 'ready' && isWithin(path, root.path) ? table.at(path) : [];
      const top = layers.at(-1);
      if (!top || layers.some(hasServer)) return;
      // By its id, so that a mount that has covered it since is not asked.
      const mount = root.child(below(root.path, path)).mounted(top.id);
      const [usage] = await mount.run([steps.usage]).catch(() => []);
      const claimName = wanted?.find(({ name }) => name === volume)?.persistentVolumeClaim
        ?.claimName;
      const claim =
        claimName === undefined ? undefined : { namespace, persistentvolumeclaim: claimName };
      if (usage) measured.push({ labels: { namespace, pod, volume }, claim, usage });
    };
    await Promise.all(volumes.map(measure));
  }
  return measured;
}

/** The sizes of the files below a directory. Like every walk, it stops at mounts and symlinks. */
async function sizeOf(top: Place): Promise<number> {
  let total = 0;
  const pending = [top];
  for (let directory = pending.pop(); directory; directory = pending.pop()) {
    const [names = []] = await directory.run([steps.list()]).catch(() => []);
    for (let first = 0; first < names.length; first += BATCH) {
      const batch = names.slice(first, first + BATCH);
      const found = await directory
        .run(batch.map((name) => steps.tolerating(steps.stat(name), 'ENOENT')))
        .catch(() => []);
      for (const [index, status] of found.entries()) {
        if (!status || status.isMountPoint) continue;
        if ((status.mode & constants.S_IFMT) !== constants.S_IFDIR) total += status.size;
        else pending.push(directory.child(batch[index] ?? ''));
      }
    }
  }
  return total;
}

/** Nothing writes to an entry once its files are in, so each is walked once. */
async function measureQuarantine(
  quarantine: Place,
  known: ReadonlyMap<string, number>,
): Promise<Map<string, number>> {
  const [ids] = (await quarantine.run([steps.list()]).catch(ignoring('ENOENT'))) ?? [[]];
  const sizes = new Map<string, number>();
  for (const id of ids) {
    const files = quarantine.child(`${id}/files`);
    const [status] = known.get(id)
      ? []
      : await files.parent.run([steps.stat(files.name)]).catch(() => []);
    const isFile = status && (status.mode & constants.S_IFMT) !== constants.S_IFDIR;
    sizes.set(id, known.get(id) || (isFile ? status.size : await sizeOf(files)));
  }
  return sizes;
}

/** Never two at once, so a disk that is slow costs one thread and not one a scrape. */
function patiently(measure: () => Promise<void>): () => Promise<void> {
  let running: Promise<void> | undefined;
  return async () => {
    running ??= measure()
      .catch(() => undefined)
      .finally(() => (running = undefined));
    const done = new AbortController();
    await Promise.race([running, sleep(PATIENCE_MS, undefined, { signal: done.signal })]);
    done.abort();
  };
}

export function addUsageMetrics(metrics: Metrics, engine: Engine): void {
  let volumes: Measured[] = [];
  metrics.beforeScrape(patiently(async () => void (volumes = await measureVolumes(engine))));
  for (const [suffix, help, read] of FIGURES) {
    metrics.gauge(
      {
        name: `mountwarden_volume_${suffix}`,
        help: `${help} of a volume's filesystem.`,
        labelNames: ['namespace', 'pod', 'volume'],
      },
      () => volumes.map(({ labels, usage }): Sample => [labels, read(usage)]),
    );
    metrics.gauge(
      {
        name: `kubelet_volume_stats_${suffix}`,
        help: `${help} of a claim's filesystem.`,
        labelNames: ['namespace', 'persistentvolumeclaim'],
      },
      // Pods may share a claim, which counts once.
      () =>
        new Map(
          volumes.flatMap(({ claim, usage }) =>
            claim ? [[JSON.stringify(claim), [claim, read(usage)] as Sample] as const] : [],
          ),
        ).values(),
    );
  }

  let sizes = new Map<string, number>();
  const quarantine = engine.root.place.child(QUARANTINE);
  metrics.beforeScrape(
    patiently(async () => void (sizes = await measureQuarantine(quarantine, sizes))),
  );
  metrics.gauge(
    { name: 'mountwarden_quarantine_entries', help: 'Entries in the quarantine.' },
    () => sizes.size,
  );
  metrics.gauge(
    { name: 'mountwarden_quarantine_bytes', help: 'The size of the files in the quarantine.' },
    () => [...sizes.values()].reduce((total, size) => total + size, 0),
  );
}
