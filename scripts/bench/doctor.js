// `node scripts/bench/doctor.js [PODS] [HUNG]`, as root: times `doctor` on a kubelet-shaped tree.
// One pod in ten is an orphan, and the hung mounts are in orphans' CSI volumes.
import { spawnSync } from 'node:child_process';
import { HOUR_AGO, kubeletTree, MAIN } from '../../test/doctor/helpers.js';
import { hungMount } from '../../test/support/index.js';

const [pods = 10_000, hung = 20] = process.argv.slice(2).map(Number);
const RUNS = 5;
// The helpers clean up at exit.
const scope = { teardown() {} };

const node = kubeletTree(scope, { disk: true });
let orphans = 0;
for (let i = 0; i < pods; i++) {
  const isOrphan = i % 10 === 0;
  const pod = node.pod(isOrphan ? 'orphaned' : 'live', { name: `pod-${i}` });
  pod.volume('empty-dir', 'cache');
  pod.volume('projected', 'token');
  const mountPoint = pod.csi();
  if (isOrphan && orphans++ < hung) hungMount(scope, mountPoint);
  pod.age(HOUR_AGO);
}

const args = [MAIN, 'doctor', '--json', '--kubelet-root', node.root, '--pods', node.listFile()];
const seconds = Array.from({ length: RUNS }, () => {
  const startedAt = performance.now();
  const { stdout, stderr } = spawnSync(process.execPath, args, { maxBuffer: 2 ** 28 });
  const elapsed = (performance.now() - startedAt) / 1000;
  if (stdout.length === 0) throw new Error(stderr.toString());
  const { findings } = JSON.parse(stdout);
  const count = (kind) => findings.filter((each) => each.kind === kind).length;
  if (count('UnresponsiveMount') !== hung || count('OrphanedPod') !== orphans) {
    throw new Error('doctor did not find what was planted');
  }
  return elapsed;
}).toSorted((a, b) => a - b);

const [least, median, most] = [0, RUNS >> 1, RUNS - 1].map((i) => seconds[i].toFixed(2));
console.log(`doctor, ${pods} pod directories, ${hung} hung: ${median} s (${least} to ${most})`);
