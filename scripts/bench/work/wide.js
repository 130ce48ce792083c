// One pod with very many volumes, which one container mounts, up and down.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import { mountsUnder, scratch } from '../../../test/support/index.js';
import { configMap, pod, secret, volumes } from '../../../test/support/manager.js';
import { bringUp, openManager, untilGone } from '../lib/pods.js';
import { interleave, repeat, timed } from '../lib/sampling.js';

const KINDS = [
  (name) => volumes.secret('s', name),
  (name) => volumes.configMap('c', name),
  volumes.memory,
  volumes.disk,
];

async function timePerVolume(manager, count) {
  const all = Array.from({ length: count }, (_, i) => KINDS[i % KINDS.length](`v${i}`));
  const volumeMounts = all.map(({ name }) => ({ name, mountPath: `/${name}` }));
  const wide = pod('wide', all, { containers: [{ name: 'app', volumeMounts }] });
  const up = await timed(() => bringUp(manager, [wide]));
  assert.equal(mountsUnder(manager.root).length, count / 2);
  const down = await timed(async () => {
    await manager.delete({ kind: 'Pod', name: 'wide' });
    await untilGone(manager, 'wide');
  });
  assert.deepEqual(readdirSync(`${manager.root}/pods`), []);
  return (up + down) / count;
}

await benchmark(async (bench) => {
  const manager = await openManager(bench, { root: `${scratch(bench)}/root` });
  await manager.apply([secret('s', { key: 'value' }), configMap('c', { key: 'value' })]);
  await timePerVolume(manager, 1000);
  const turn = (size) => (count) => repeat(count, () => timePerVolume(manager, size));
  const samples = await interleave(
    { '1,000 volumes': turn(1000), '100 volumes': turn(100) },
    { rounds: bench.isQuick ? 1 : 7, count: 1 },
  );
  const [many, few] = Object.values(bench.compare('One pod, up and down', 'per volume', samples));
  const target = 'time per volume at most 2 × that at 100';
  bench.target('One pod with 1,000 volumes', target, many / few, { atMost: 2 });
});
