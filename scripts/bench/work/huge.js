// Other pods, memory and descriptors while a huge emptyDir is deleted. The root is on tmpfs, where
// a million files take seconds to make, and about a gibibyte of the kernel's memory.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import { mountTmpfs, scratch } from '../../../test/support/index.js';
import { pod, volumes } from '../../../test/support/manager.js';
import { startFloor } from '../lib/peers.js';
import { bringUp, openManager, podLife, timesToReadyDuring, untilGone } from '../lib/pods.js';
import { repeat } from '../lib/sampling.js';
import { plantFiles } from '../lib/trees.js';
import { usageDuring, watchDescriptors } from '../lib/usage.js';

async function observe(action) {
  const peakDescriptors = watchDescriptors();
  let times;
  const usage = await usageDuring(async () => (times = await action()));
  return { ...usage, times, descriptors: peakDescriptors() };
}

const row = ({ micros, rssMiB, descriptors }) => ({
  'total, s': micros / 1e6,
  'peak RSS, MiB': rssMiB,
  'peak descriptors': descriptors,
});

await benchmark(async (bench) => {
  const floor = await startFloor(bench);
  const root = mountTmpfs(scratch(bench), { options: ['nr_inodes=2m', 'mode=755'] });
  const manager = await openManager(bench, { root });
  const newPods = () => repeat(bench.isQuick ? 50 : 100, async () => (await podLife(manager)).up);
  await newPods();

  const files = bench.isQuick ? 50_000 : 1_000_000;
  const trees = {
    [`${files.toLocaleString('en')} files`]: (path) => plantFiles(floor, path, files),
    '10,000 levels': (path) => floor(['nest'], [path]),
  };
  for (const [size, plant] of Object.entries(trees)) {
    const [{ path }] = (await bringUp(manager, [pod('huge', [volumes.disk()])])).volumes;
    plant(path);
    const usually = await observe(newPods);
    const meanwhile = await observe(() => {
      const deleted = manager.delete({ kind: 'Pod', name: 'huge' });
      return timesToReadyDuring(manager, Promise.all([deleted, untilGone(manager, 'huge')]));
    });
    assert(!existsSync(path), 'The emptyDir is still there');

    const work = `Deleting an emptyDir of ${size}`;
    const times = { meanwhile: meanwhile.times, usually: usually.times };
    const medians = bench.compare(work, "other pods' time to ready", times);
    bench.record(work, { meanwhile: row(meanwhile), usually: row(usually) });
    const ratio = medians.meanwhile / medians.usually;
    bench.target(work, 'other pods in under 2 × their usual time', ratio, { under: 2 });
    bench.target(work, 'RSS under 200 MiB', meanwhile.rssMiB, { under: 200, unit: 'MiB' });
    bench.target(work, 'under 256 descriptors', meanwhile.descriptors, { under: 256, unit: '' });
  }
});
