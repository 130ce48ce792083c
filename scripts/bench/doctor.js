// `node scripts/bench/doctor.js [PODS] [HUNG]`, as root: times `doctor` on a kubelet-shaped tree,
// in a tmpfs.
// One pod in ten is an orphan, and the hung mounts are in orphans' CSI volumes.
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { loadavg } from 'node:os';
import { HOUR_AGO, kubeletTree, MAIN } from '../../test/doctor/helpers.js';
import { hungMount } from '../../test/support/index.js';

const [pods = 10_000, hung = 20] = process.argv.slice(2).map(Number);
const RUNS = 5;
// The helpers clean up at exit.
const scope = { teardown() {} };

const node = kubeletTree(scope);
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
/** Of the children that have ended, from /proc. On a busy machine it says more than the clock. */
function childCpuSeconds() {
  const fields = readFileSync('/proc/self/stat', 'utf8').split(') ').at(-1).split(' ');
  return (Number(fields[13]) + Number(fields[14])) / 100;
}

const runs = Array.from({ length: RUNS }, () => {
  const [startedAt, cpuBefore] = [performance.now(), childCpuSeconds()];
  const { stdout, stderr } = spawnSync(process.execPath, args, { maxBuffer: 2 ** 28 });
  const wall = (performance.now() - startedAt) / 1000;
  if (stdout.length === 0) throw new Error(stderr.toString());
  const { findings } = JSON.parse(stdout);
  const count = (kind) => findings.filter((each) => each.kind === kind).length;
  if (count('UnresponsiveMount') !== hung || count('OrphanedPod') !== orphans) {
    throw new Error('doctor did not find what was planted');
  }
  return { wall, cpu: childCpuSeconds() - cpuBefore };
});

function summary(key) {
  const sorted = runs.map((run) => run[key]).toSorted((a, b) => a - b);
  const [least, median, most] = [0, RUNS >> 1, RUNS - 1].map((i) => sorted[i].toFixed(2));
  return `${median} s (${least} to ${most})`;
}
console.log(`doctor, ${pods} pod directories, ${hung} hung, load ${loadavg()[0].toFixed(1)}`);
console.log(`elapsed ${summary('wall')}, CPU ${summary('cpu')}`);
