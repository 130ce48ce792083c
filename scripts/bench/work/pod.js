// One pod up and down, by the same manager on system calls and on the exec-based mounter.
import { benchmark } from '../lib/bench.js';
import { VolumeManager } from 'mountwarden/volumes';
import { Engine } from '../../../dist/frontends/pods/engine.js';
import { scratch } from '../../../test/support/index.js';
import { createTable, withMounts } from '../lib/mount-table.js';
import { EXEC, OURS } from '../lib/names.js';
import { podLife } from '../lib/pods.js';
import { interleave, mapValues, repeat } from '../lib/sampling.js';
import { ExecNamespace } from '../peers/exec-mounter.js';

// Ours goes first, and so finds out for both whether the kernel allows `noswap`.
const OPENERS = {
  [OURS]: (root) => VolumeManager.open({ root }),
  [EXEC]: async (root) =>
    VolumeManager.over(await Engine.open({ root }, { namespace: new ExecNamespace() })),
};
const PHASES = { up: 'Pod, apply to ready', down: 'Pod, delete to gone' };

/** Only one manager is open at a time, or each would pay for following the other's mounts. */
async function lives(open, root, count) {
  const manager = await open(root);
  try {
    await podLife(manager);
    return await repeat(count, () => podLife(manager));
  } finally {
    await manager.close();
  }
}

await benchmark(async (bench) => {
  const table = await createTable(bench);
  const pace = bench.isQuick ? { rounds: 3, count: 8 } : { rounds: 8, count: 15 };
  await lives(OPENERS[OURS], scratch(bench), bench.isQuick ? 100 : 500);

  for (const [filesystem, size] of [
    ['tmpfs', 100],
    ['disk', 100],
    ['tmpfs', 10_000],
  ]) {
    table.growTo(size);
    const root = scratch(bench, { disk: filesystem === 'disk' });
    const turns = mapValues(OPENERS, (open) => (count) => lives(open, root, count));
    const samples = await interleave(turns, pace);
    const setting = `root on ${filesystem}, ${withMounts(size)}`;
    for (const [phase, work] of Object.entries(PHASES)) {
      const times = mapValues(samples, (each) => each.map((life) => life[phase]));
      const medians = bench.compare(work, setting, times);
      if (filesystem !== 'tmpfs') continue;
      const lead = medians[EXEC] / medians[OURS];
      bench.target(`${work}, ${setting}`, '5 × faster than on exec', lead, { atLeast: 5 });
    }
  }
});
