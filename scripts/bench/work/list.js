// The whole table, which another process changes before every call.
import assert from 'node:assert/strict';
import { benchmark } from '../lib/bench.js';
import { listMounts } from 'mountwarden';
import { mountsUnder } from '../../../test/support/index.js';
import { startContenders } from '../lib/contenders.js';
import { TABLE_SIZES, createTable, withMounts } from '../lib/mount-table.js';
import { FLOOR, MOBY, OURS } from '../lib/names.js';
import { interleave, mapValues, repeat } from '../lib/sampling.js';

const essentials = (mounts) => mounts.map(({ id, target, type }) => `${id} ${target} ${type}`);

await benchmark(async (bench) => {
  const contenders = await startContenders(bench);
  const table = await createTable(bench);
  const toggle = table.toggler(table.newDirectory(), table.newDirectory());

  let medians;
  for (const size of TABLE_SIZES) {
    const steady = table.growTo(size);
    assert.deepEqual(essentials(await listMounts()), essentials(mountsUnder('/')));
    let toggled = 0;
    const turnOf = (contender, name) => (count) =>
      repeat(count, async () => {
        toggled = toggle();
        const [[{ micros, answer }]] = await contender(['list'], ['/']);
        assert.equal(answer, steady + toggled, `${name} has listed ${answer} mounts`);
        return micros;
      });
    const samples = await interleave(mapValues(contenders, turnOf), bench.pace);
    medians = bench.compare('listMounts', withMounts(size), samples);
    if (toggled) toggle();
  }

  const work = 'listMounts, 10,000 mounts, table just changed';
  bench.target(work, 'under 1 × moby/sys', medians[OURS] / medians[MOBY], { under: 1 });
  bench.target(work, 'at most 1.5 × the bare read', medians[OURS] / medians[FLOOR], {
    atMost: 1.5,
  });
});
