// One pod with five kinds of volume, up and down, on an empty node and among 10,000 mounts.
import { benchmark } from '../lib/bench.js';
import { scratch } from '../../../test/support/index.js';
import { createTable, withMounts } from '../lib/mount-table.js';
import { interleave, mapValues } from '../lib/sampling.js';
import { startManager } from '../lib/start-manager.js';

const CROWD = 10_000;

await benchmark(async (bench) => {
  const source = scratch(bench);
  // Each sees only its own processes. Otherwise it would search the other's table for containers.
  const wrapper = ['unshare', '--mount', '--pid', '--fork', '--mount-proc'];
  async function warmManager() {
    const manager = await startManager(bench, `${scratch(bench)}/root`, { wrapper });
    await manager.tell('converge', 0);
    await manager.tell('mixedPods', { count: bench.isQuick ? 50 : 400, source });
    return manager;
  }
  const alone = await warmManager();
  (await createTable(bench)).growTo(CROWD);
  const managers = { [withMounts(CROWD)]: await warmManager(), 'no others': alone };

  for (const writesToDisk of [false, true]) {
    const turns = mapValues(
      managers,
      (manager) => (count) => manager.tell('mixedPods', { count, source, writesToDisk }),
    );
    const setting = `disk emptyDir ${writesToDisk ? 'with a file' : 'left empty'}`;
    const samples = await interleave(turns, { rounds: bench.pace.rounds, count: 5 });
    const [crowded, sparse] = Object.values(bench.compare('A lone pod', setting, samples));
    const work = `A lone pod among ${withMounts(CROWD)}, ${setting}`;
    bench.target(work, 'at most 1.5 × its time among none', crowded / sparse, { atMost: 1.5 });
  }
});
