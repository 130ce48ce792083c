// fsGroup and delete over many files on disk, beside coreutils. Each turn has a new tree, written
// out and still cached. Our fsGroup is timed as a whole pod with a local volume, apply to ready.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import { removeTree } from 'mountwarden';
import { isRealRoot, mountsUnder, run, scratch } from '../../../test/support/index.js';
import { localClaim, pod, volumes } from '../../../test/support/manager.js';
import { OURS } from '../lib/names.js';
import { startFloor } from '../lib/peers.js';
import { bringUp, openManager } from '../lib/pods.js';
import { interleave, mapValues, timed } from '../lib/sampling.js';
import { FILES_PER_DIRECTORY, plantFiles } from '../lib/trees.js';

const COREUTILS = 'coreutils';
// A user namespace maps no other group.
const GROUP = isRealRoot ? 2000 : 0;

function checkRegrouped(tree, files) {
  const found = run('find', [tree, '-gid', String(GROUP), '-perm', '-g+rw', '-printf', '.']);
  assert.equal(found.length, files + files / FILES_PER_DIRECTORY + 1, 'Files were left out');
}

await benchmark(async (bench) => {
  if (!isRealRoot) bench.note('Without root, fsGroup changes only modes, and no group.');
  const floor = await startFloor(bench);
  const manager = await openManager(bench, { root: scratch(bench) });
  const tree = `${scratch(bench, { disk: true })}/tree`;
  const grouped = pod('grouped', [volumes.claim('data')], { securityContext: { fsGroup: GROUP } });

  const contenders = {
    [OURS]: {
      regroup: () => bringUp(manager, [...localClaim('data', tree), grouped]),
      remove: () => removeTree(tree),
    },
    [COREUTILS]: {
      regroup() {
        run('chgrp', ['-R', String(GROUP), tree]);
        run('chmod', ['-R', 'ug+rwX', tree]);
      },
      remove: () => run('rm', ['-rf', tree]),
    },
  };

  async function turn({ regroup, remove }, files) {
    plantFiles(floor, tree, files);
    run('sync', ['--file-system', tree]);
    const fsGroup = await timed(regroup);
    checkRegrouped(tree, files);
    await manager.replaceAll([]);
    await manager.settled();
    assert.deepEqual(mountsUnder(tree), []);
    run('sync', ['--file-system', tree]);
    const times = { fsGroup, removeTree: await timed(remove) };
    assert(!existsSync(tree), 'The tree is still there');
    return times;
  }

  for (const contender of Object.values(contenders)) await turn(contender, FILES_PER_DIRECTORY);
  const files = bench.isQuick ? 10_000 : 200_000;
  const turns = mapValues(contenders, (contender) => async () => [await turn(contender, files)]);
  const samples = await interleave(turns, { rounds: 3, count: 1 });

  const setting = `${files.toLocaleString('en')} files`;
  const rivals = { fsGroup: 'chgrp -R plus chmod -R', removeTree: 'rm -rf' };
  for (const [work, rival] of Object.entries(rivals)) {
    const times = mapValues(samples, (each) => each.map((sample) => sample[work]));
    const medians = bench.compare(work, setting, times);
    const ratio = medians[OURS] / medians[COREUTILS];
    bench.target(`${work}, ${setting}`, `at most 1 × ${rival}`, ratio, { atMost: 1 });
  }
});
