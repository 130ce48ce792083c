// Thousands of pods: up in one call, adopted by a new process, and down in one call. The root is on
// tmpfs. Node's options, such as --cpu-prof, reach the processes that do the work. BENCH_PODS=30000
// makes it the long run.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import { mountsUnder, scratch } from '../../../test/support/index.js';
import { MOUNTS_IN_POD, checkReady } from '../lib/pods.js';
import { interleave, mapValues } from '../lib/sampling.js';
import { startManager } from '../lib/start-manager.js';

const FEW = 10;
const pods = (count) => `${count.toLocaleString('en')} pods`;

/** Gives the ids of the mounts. */
function checkAllReady(root, count) {
  for (let number = 0; number < count; number++) checkReady(root, number);
  const ids = mountsUnder(root).map(({ id, device }) => `${id} ${device}`);
  assert.equal(ids.length, count * MOUNTS_IN_POD);
  return ids;
}

async function lifeOf(bench, count, { heap, whileUp } = {}) {
  const root = `${scratch(bench)}/root`;
  const first = await startManager(bench, root, { heap });
  await first.tell('warm', bench.isQuick ? 30 : 200);
  const up = await first.tell('converge', count);
  const mounts = checkAllReady(root, count);
  await whileUp?.(first);
  await first.stop();

  // Not warmed, since that would index the table before the clock starts.
  const second = await startManager(bench, root, { heap });
  const restart = await second.tell('converge', count);
  assert.deepEqual(checkAllReady(root, count), mounts, 'The restart has mounted anew');
  const down = await second.tell('clear', count);
  assert.deepEqual([...mountsUnder(root), ...readdirSync(`${root}/pods`)], []);
  await second.stop();

  const phases = { up, restart, down };
  const row = ({ micros, rssMiB, delayP99Ms, delayMaxMs }) => ({
    'total, s': micros / 1e6,
    'per pod, µs': micros / count,
    'peak RSS, MiB': rssMiB,
    'loop delay p99, ms': delayP99Ms,
    'longest, ms': delayMaxMs,
  });
  bench.record(
    heap === 'default' ? `${pods(count)}, embedded` : pods(count),
    mapValues(phases, row),
  );
  return phases;
}

async function compareOneChange(bench, few, many, count) {
  const managers = { [pods(count)]: many, [pods(FEW)]: few };
  for (const [order, work] of [
    ['addPods', 'One more pod'],
    ['updateSecret', 'One secret update'],
  ]) {
    const turns = mapValues(managers, (manager) => (times) => manager.tell(order, times));
    const samples = await interleave(turns, bench.pace);
    const [crowded, sparse] = Object.values(bench.compare(work, 'by pods present', samples));
    const target = `at most 1.5 × the time with ${FEW}`;
    bench.target(`${work}, ${pods(count)} present`, target, crowded / sparse, { atMost: 1.5 });
  }
}

await benchmark(async (bench) => {
  const [small, large] = bench.isQuick ? [50, 500] : [500, Number(process.env.BENCH_PODS ?? 5000)];
  const base = await bench.scoped(() => lifeOf(bench, small));

  // In a namespace of its own, where the many pods' mounts don't show.
  const few = await startManager(bench, `${scratch(bench)}/root`, {
    wrapper: ['unshare', '--mount'],
  });
  await few.tell('converge', FEW);
  // The many pods will warm the other manager.
  await few.tell('addPods', small);
  await few.tell('updateSecret', small);
  const whileUp = (many) => compareOneChange(bench, few, many, large);
  const phases = await bench.scoped(() => lifeOf(bench, large, { whileUp }));

  for (const [phase, { micros, delayMaxMs }] of Object.entries(phases)) {
    const work = `${pods(large)}, ${phase}`;
    const growth = micros / large / (base[phase].micros / small);
    bench.target(work, `time per pod at most 1.5 × that at ${small}`, growth, { atMost: 1.5 });
    bench.target(work, 'no event-loop stall over 50 ms', delayMaxMs, { atMost: 50, unit: 'ms' });
  }
  const going = phases.down.micros / phases.up.micros;
  bench.target(`${pods(large)}, down`, 'at most 1.5 × their coming', going, { atMost: 1.5 });
  if (!bench.isQuick && !process.env.BENCH_PODS) await lifeOf(bench, large, { heap: 'default' });
});
