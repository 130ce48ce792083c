// `sweep --apply` of orphans on disk beside `rm -rf` of the same tree, each as a whole program.
// Then `doctor` on a full node, where one pod in ten is an orphan and some have hung mounts.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import { kubeletTree, MAIN, put } from '../../../test/doctor/helpers.js';
import { hungMount, isRealRoot, run } from '../../../test/support/index.js';
import { OURS } from '../lib/names.js';
import { interleave, mapValues, repeat, timed } from '../lib/sampling.js';

const COREUTILS = 'coreutils';
const HUNG = 20;

/** What a kubelet leaves of a pod after a reboot. Gives the CSI volume's mount point. */
function plant(node, state) {
  const pod = node.pod(state);
  pod.emptyDir('cache');
  pod.volume('projected', 'token');
  put(`${pod.path}/containers/app/0329d56b`);
  for (const name of ['cache', 'wrapped_token']) {
    put(`${pod.path}/plugins/kubernetes.io~empty-dir/${name}/ready`);
  }
  const mountPoint = pod.csi();
  pod.age();
  return mountPoint;
}

function mountwarden(node, ...args) {
  const source = ['--kubelet-root', node.root, '--pods', node.listFile()];
  return spawnSync(process.execPath, [MAIN, ...args, ...source], { maxBuffer: 2 ** 28 });
}

const REMOVERS = {
  [OURS]: (node) => assert.equal(mountwarden(node, 'sweep', '--apply').status, 0),
  [COREUTILS](node, uids) {
    // Nothing is mounted in this tree.
    run('xargs', ['rm', '-rf'], { cwd: `${node.root}/pods`, input: uids.join('\n') });
  },
};

async function compareRemovals(bench, count) {
  const turn = (remove) => async () => {
    const node = kubeletTree(bench, { disk: true });
    for (let i = 0; i < count; i++) plant(node, 'orphaned');
    run('sync', ['--file-system', node.root]);
    const uids = readdirSync(`${node.root}/pods`);
    const time = await timed(() => remove(node, uids));
    assert.deepEqual(readdirSync(node.root, { recursive: true }), ['pods']);
    return [time];
  };
  const samples = await interleave(mapValues(REMOVERS, turn), { rounds: 3, count: 1 });
  return bench.compare('sweep --apply', `${count.toLocaleString('en')} orphans`, samples);
}

async function timeDoctor(bench, count) {
  const node = kubeletTree(bench);
  for (let i = 0; i < count; i++) {
    const mountPoint = plant(node, i % 10 === 0 ? 'orphaned' : 'live');
    if (i % 10 === 0 && i < 10 * HUNG) hungMount(bench, mountPoint);
  }
  const examine = () => {
    const { findings } = JSON.parse(mountwarden(node, 'doctor', '--json').stdout);
    const found = (kind) => findings.filter((each) => each.kind === kind).length;
    assert.deepEqual([found('UnresponsiveMount'), found('OrphanedPod')], [HUNG, count / 10]);
  };
  const setting = `${count.toLocaleString('en')} pods, ${HUNG} hung`;
  bench.compare('doctor', setting, { [OURS]: await repeat(3, () => timed(examine)) });
}

await benchmark(async (bench) => {
  if (!isRealRoot) return bench.note('sweep and doctor are left out: they need root.');
  const [few, many] = bench.isQuick ? [200, 1000] : [2000, 10_000];
  const [small, large] = [await compareRemovals(bench, few), await compareRemovals(bench, many)];
  const work = `sweep --apply, ${many.toLocaleString('en')} orphans`;
  const growth = large[OURS] / many / (small[OURS] / few);
  const linear = `time for each at most 1.25 × that at ${few.toLocaleString('en')}`;
  bench.target(work, linear, growth, { atMost: 1.25 });
  bench.target(work, 'at most 3 × rm -rf', large[OURS] / large[COREUTILS], { atMost: 3 });
  return timeDoctor(bench, many);
});
