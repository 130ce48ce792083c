// Is this path a mount point? A third of the paths are a tmpfs, a third a bind within one
// filesystem, and a third plain.
import assert from 'node:assert/strict';
import { benchmark } from '../lib/bench.js';
import { isMountPoint } from 'mountwarden';
import { startContenders } from '../lib/contenders.js';
import { TABLE_SIZES, createTable, withMounts } from '../lib/mount-table.js';
import { EXEC, FLOOR, MOBY, OURS } from '../lib/names.js';
import { interleave, mapValues, repeat, timed } from '../lib/sampling.js';

const IN_FLIGHT = 64;
const CHECKS_PER_BURST = 1024;

function makeProbes(table) {
  return Array.from({ length: 12 }).flatMap(() => [
    { path: table.newTmpfs(), isMounted: true },
    { path: table.bind(table.newDirectory(), table.newDirectory()), isMounted: true },
    { path: table.newDirectory(), isMounted: false },
  ]);
}

function oneAtATime(contender, name, probes) {
  let next = 0;
  return async (count) => {
    const asked = Array.from({ length: count }, () => probes[next++ % probes.length]);
    const paths = asked.map(({ path }) => path);
    return (await contender(['check'], paths)).map(([{ micros, answer }], i) => {
      assert.equal(answer === 1, asked[i].isMounted, `${name} is wrong about ${paths[i]}`);
      return micros;
    });
  };
}

/** The time for each check of a burst, which is the inverse of throughput. */
async function burst(probes) {
  let next = 0;
  async function keepOneInFlight() {
    while (next < CHECKS_PER_BURST) {
      const { path, isMounted } = probes[next++ % probes.length];
      assert.equal(await isMountPoint(path), isMounted);
    }
  }
  const micros = await timed(() => Promise.all(Array.from({ length: IN_FLIGHT }, keepOneInFlight)));
  return micros / CHECKS_PER_BURST;
}

const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;

await benchmark(async (bench) => {
  const contenders = await startContenders(bench);
  const table = await createTable(bench);
  const probes = makeProbes(table);
  const turns = mapValues(contenders, (contender, name) => oneAtATime(contender, name, probes));

  const work = 'isMountPointSync';
  const bySize = [];
  for (const size of TABLE_SIZES) {
    table.growTo(size);
    bySize.push(bench.compare(work, withMounts(size), await interleave(turns, bench.pace)));
  }
  const ratios = (slow, fast) => bySize.map((medians) => medians[slow] / medians[fast]);
  const lead = (peer) => Math.min(...ratios(peer, OURS));
  bench.target(work, 'at most 1.5 × the floor', Math.max(...ratios(OURS, FLOOR)), { atMost: 1.5 });
  bench.target(work, '8 × faster than moby/sys', lead(MOBY), { atLeast: 8 });
  bench.target(work, '500 × faster than exec', lead(EXEC), { atLeast: 500 });
  const growth = bySize.at(-1)[OURS] / bySize[0][OURS];
  bench.target(work, 'flat from 100 to 10,000 mounts (at most 1.25 ×)', growth, { atMost: 1.25 });

  const bursts = { [OURS]: (count) => repeat(count, () => burst(probes)) };
  if (turns[MOBY]) {
    bursts[MOBY] = (count) => repeat(count, async () => mean(await turns[MOBY](CHECKS_PER_BURST)));
  }
  const asyncWork = `isMountPoint, ${IN_FLIGHT} in flight`;
  const setting = 'time per check, with moby/sys in one goroutine';
  const medians = bench.compare(asyncWork, setting, await interleave(bursts, bench.pace));
  const speed = medians[MOBY] / medians[OURS];
  bench.target(asyncWork, 'more checks a second than moby/sys', speed, { over: 1 });
});
