// Questions about a few mounts. Before every call another process changes the answer, and a
// contender that misses the change fails the run.
import assert from 'node:assert/strict';
import { benchmark } from '../lib/bench.js';
import { startContenders } from '../lib/contenders.js';
import { TABLE_SIZES, createTable, withMounts } from '../lib/mount-table.js';
import { EXEC, KUBERNETES, MOBY, OURS } from '../lib/names.js';
import { uidOf } from '../lib/pods.js';
import { interleave, repeat } from '../lib/sampling.js';

const STEADY_BINDS = 3;
const UID = uidOf(999_999);

await benchmark(async (bench) => {
  const contenders = await startContenders(bench);
  const table = await createTable(bench);
  const source = table.newTmpfs();
  for (let i = 0; i < STEADY_BINDS; i++) table.bind(source, table.newDirectory(UID));
  const toggle = table.toggler(source, table.newDirectory(UID));

  async function ask(name, operation, path) {
    const expected = STEADY_BINDS + toggle();
    const [[{ micros, answer }]] = await contenders[name]([operation], [path]);
    assert.equal(answer, expected, `${name} has found ${answer} mounts, not ${expected}`);
    return micros;
  }

  function race(names, operation, path) {
    const turns = names
      .filter((name) => name in contenders)
      .map((name) => [name, (count) => repeat(count, () => ask(name, operation, path))]);
    return interleave(Object.fromEntries(turns), bench.pace);
  }

  let refs, under;
  for (const size of TABLE_SIZES) {
    table.growTo(size);
    const ofSource = await race([OURS, KUBERNETES, EXEC], 'refs', source);
    refs = bench.compare('mountRefs', withMounts(size), ofSource);
    const ofPod = await race([OURS, MOBY], 'under', `${table.root}/pods/${UID}`);
    under = bench.compare('listMounts({ under })', withMounts(size), ofPod);
  }

  const target = "100 × faster than Kubernetes' GetMountRefs";
  for (const [call, medians] of Object.entries({
    mountRefs: refs,
    'listMounts({ under })': under,
  })) {
    const work = `${call}, 10,000 mounts, every change seen`;
    bench.target(work, target, refs[KUBERNETES] / medians[OURS], { atLeast: 100 });
  }
});
