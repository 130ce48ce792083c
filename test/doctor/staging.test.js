import { createHash } from 'node:crypto';
import { existsSync, mkdirSync } from 'node:fs';
import t from 'tap';
import * as support from '../support/index.js';
import { startChild } from '../support/processes.js';
import { DRIVER, findingOf, kindsOf, kubeletTree, podObject, put } from './helpers.js';

const { bind, disk, isMounted, needsRoot, plantCanary, snapshot, umount } = support;
const withDisks = needsRoot('loop devices');
const csiStaging = (node, id) => `${node.root}/plugins/kubernetes.io/csi/disk.io/${id}/globalmount`;

t.test('staging mounts that no pod uses', withDisks, async (t) => {
  const node = kubeletTree(t);
  const idle = disk(t, { at: `${node.root}/plugins/kubernetes.io/aws-ebs/mounts/aws/z/vol-1` });
  const planted = plantCanary(idle.path);
  // Two directories of one filesystem: neither is a use of the other.
  const [used, unused] = ['a', 'b'].map((id) => {
    mkdirSync(`${node.base}/${id}`);
    return bind(`${node.base}/${id}`, csiStaging(node, id));
  });
  bind(used, node.pod('live').csi());
  const dead = support.deadMount(t, csiStaging(node, 'c')).path;
  const paths = [used, unused, idle.path, dead];

  const { findings } = await node.doctor();
  t.same(
    findings.filter(({ kind }) => kind === 'UnusedStagingMount').map(({ path }) => path),
    [idle.path, unused, dead],
  );
  await node.sweep();
  t.same(paths.map(isMounted), [true, true, true, false]);

  const starting = podObject({ name: 'starting', state: 'live' });
  starting.status.phase = 'Pending';
  starting.spec.volumes = [{ persistentVolumeClaim: { claimName: 'data' } }];
  node.items.push(starting);
  await node.sweep('--override-drivers');
  t.ok(isMounted(idle.path), 'a starting pod may be about to bind it');

  starting.status.phase = 'Running';
  await node.sweep('--override-drivers');
  t.ok(isMounted(idle.path), 'so may one with no process yet, as after a reboot');

  starting.spec.volumes = [{ awsElasticBlockStore: { volumeID: 'vol-1' } }];
  await node.sweep('--override-drivers');
  t.ok(isMounted(idle.path), 'and one that names its disk without a claim');

  starting.spec.volumes = [{ name: 'cache', emptyDir: {} }];
  await node.sweep('--override-drivers');
  t.same(paths.map(existsSync), [true, false, false, false]);
  t.strictSame(snapshot(idle.mount(`${node.base}/again`)), planted);
});

t.test('files in a staging directory with no mount', async (t) => {
  const node = kubeletTree(t);
  const file = put(`${csiStaging(node, 'a')}/table.db`, 'rows');
  t.same(kindsOf(await node.doctor()), ['FilesUnderMountPoint']);
  await node.sweep('--override-drivers');
  t.ok(existsSync(file));
});

t.test('a driver may mount below its staging directory', needsRoot('/proc'), async (t) => {
  const node = kubeletTree(t);
  const inBare = support.mountTmpfs(`${csiStaging(node, 'a')}/volume`);
  const inMounted = support.mountTmpfs(`${support.mountTmpfs(csiStaging(node, 'b'))}/volume`);
  for (const path of [inBare, inMounted]) bind(path, node.pod('live').csi());
  t.same(kindsOf(await node.doctor()), []);
  await node.sweep('--override-drivers');
  t.same([inBare, inMounted].map(isMounted), [true, true]);
});

t.test('a device that another namespace still has mounted', withDisks, async (t) => {
  const node = kubeletTree(t);
  const { path, device } = disk(t, { at: csiStaging(node, 'a') });
  const holder = await support.holdNamespaceCopy(t);
  umount(path);
  const ours = async () =>
    (await node.doctor()).findings.filter((f) => f.cause.includes(`${device} `));
  t.match(findingOf({ findings: await ours() }, 'DeviceStillInUse'), {
    path,
    holders: [{ pid: holder.pid, how: 'mount namespace' }],
  });
});

t.test('a device that was detached lazily', withDisks, async (t) => {
  const node = kubeletTree(t);
  const { path, device } = disk(t, { at: csiStaging(node, 'a') });
  const holder = await support.holdOpenFile(t, `${path}/log`, { write: true });
  umount(path, { lazy: true });
  const { findings } = await node.doctor();
  const found = findings.find(({ cause }) => cause.startsWith(`${device} `));
  t.match(found, { kind: 'DeviceStillInUse', path });
  t.ok(found.holders.some(({ pid }) => pid === holder.pid));
});

t.test('a disk that another namespace works in is not called repaired', withDisks, async (t) => {
  const node = kubeletTree(t);
  const orphan = node.pod('orphaned');
  const paths = [csiStaging(node, 'a'), orphan.csi()].map((at) => disk(t, { at }).path);
  const holders = [];
  for (const path of paths) {
    const wait = ['perl', '-e', 'syswrite STDOUT, "ready"; <STDIN>'];
    holders.push(await startChild(t, ['unshare', '--mount', 'env', '-C', path, ...wait]));
  }
  const { status, repairs } = await node.sweep('--override-drivers', '--detach-after=0');
  t.equal(status, 1);
  t.match(
    repairs,
    holders.toReversed().map(({ child }) => ({ outcome: 'blocked', reason: `pid ${child.pid},` })),
  );
  t.same(paths.map(isMounted), [true, true]);

  await support.holdNamespaceCopy(t);
  for (const { stop } of holders) await stop();
  t.equal((await node.sweep('--override-drivers')).status, 0, 'an idle copy goes with the rest');
  t.same(paths.map(existsSync), [false, false]);
});

const stagingOf = ({ root }, handle) => {
  const hash = createHash('sha256').update(handle).digest('hex');
  return `${root}/plugins/kubernetes.io/csi/${DRIVER}/${hash}/globalmount`;
};

t.test("a driver's own file in a staging directory, while its volume is in use", async (t) => {
  const node = kubeletTree(t);
  put(`${stagingOf(node, 'vol-pv')}/deviceInfo.json`, '{}');
  put(`${node.root}/plugins/kubernetes.io/csi/pv/pv/globalmount/deviceInfo.json`, '{}');
  const mountPoint = support.mountTmpfs(node.pod('live').csi());
  t.same(kindsOf(await node.doctor()), []);
  umount(mountPoint);
  t.same(kindsOf(await node.doctor()), ['FilesUnderMountPoint', 'FilesUnderMountPoint']);
});

t.test('a bare staging directory that is bound into a live pod', async (t) => {
  const node = kubeletTree(t);
  const staging = stagingOf(node, 'vol-pv');
  mkdirSync(staging, { recursive: true });
  const path = bind(staging, node.pod('live').csi());
  const report = await node.doctor();
  t.same(kindsOf(report), ['MissingMount']);
  t.match(report.findings[0], { path, cause: staging, pod: { state: 'live' } });
  put(`${path}/rows`);
  t.same(kindsOf(await node.doctor()), ['MissingMount', 'FilesUnderMountPoint']);
});

t.test("stacked and dead mounts in a driver's own directory", needsRoot('FUSE'), async (t) => {
  const node = kubeletTree(t, { shared: true });
  const path = `${node.root}/plugins/${DRIVER}`;
  mkdirSync(path, { recursive: true });
  for (let i = 0; i < 8; i++) bind(path, path);
  const dead = support.deadMount(t, `${node.root}/plugins/other.io/mounts/a`).path;
  t.match((await node.doctor()).findings, [
    { kind: 'StackedMounts', path, cause: /^255 mounts/ },
    { kind: 'DeadMount', path: dead },
  ]);
});
