import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, readdirSync, symlinkSync, utimesSync } from 'node:fs';
import t from 'tap';
import * as support from '../support/index.js';
import { cli, DRIVER, findingOf, kindsOf, kubeletTree, put } from './helpers.js';

const { bind, isMounted, mountsUnder, needsRoot, plantCanary, snapshot } = support;
const asRoot = needsRoot("reading every process's namespace");

t.test('doctor and a plan change nothing, and --apply keeps all data', asRoot, async (t) => {
  const node = kubeletTree(t);
  const data = `${node.base}/data`;
  const planted = plantCanary(data);
  const live = node.pod('live');
  live.secret();
  const orphan = node.pod('orphaned');
  orphan.secret();
  bind(data, `${orphan.emptyDir()}/foreign`);
  bind(data, orphan.volume('local-volume', 'pv'));
  bind(`${data}/nested`, `${orphan.path}/volume-subpaths/pv/app/0`);
  bind(`${data}/canary.txt`, `${orphan.path}/volume-subpaths/pv/app/1`);
  put(`${orphan.csi()}/written`, 'by mistake');
  const hosts = '# Kubernetes-managed hosts file.\nfe00::2\tip6-allrouters\n10.0.0.7\tweb-0\n';
  put(`${orphan.path}/etc-hosts`, hosts);
  orphan.age();
  const before = { files: snapshot(node.root), mounts: mountsUnder(node.root) };

  const report = await node.doctor();
  t.equal(report.status, 1);
  t.same(kindsOf(report).toSorted(), [
    'FilesUnderMountPoint',
    'LeftoverCsiVolume',
    'LeftoverSubPath',
    'NestedMount',
    'OrphanedPod',
  ]);
  t.match(findingOf(report, 'OrphanedPod').pod, { name: 'web-0', state: 'orphaned' });
  const plan = await node.command('sweep', []);
  t.equal(plan.status, 0);
  t.match(plan.stdout, /would +unmount volume-subpaths\/pv\/app\/0[^]*add --apply/);
  t.strictSame({ files: snapshot(node.root), mounts: mountsUnder(node.root) }, before);

  const swept = await node.sweep();
  t.equal(swept.status, 0);
  t.same(readdirSync(`${node.root}/pods`), [live.uid]);
  t.equal(mountsUnder(node.root).length, 1);
  t.strictSame(snapshot(data), planted);
  const [entry] = readdirSync(`${node.root}/quarantine`);
  t.equal(readFileSync(`${node.root}/quarantine/${entry}/files/written`, 'utf8'), 'by mistake');
  t.match(await node.doctor(), { status: 0, healthy: true });
});

t.test('hung, silent and dead mounts are named and cleared', needsRoot('FUSE'), async (t) => {
  const node = kubeletTree(t);
  const [hung, silent, dead] = [1, 2, 3].map(() => node.pod('orphaned'));
  support.hungMount(t, hung.csi());
  support.deadMount(t, `${dead.emptyDir()}/fuse`);
  const server = await support.fuseServer(t, silent.csi());
  const inner = await support.fuseServer(t, `${server.path}/a/deep`);
  await Promise.all([server.silence(), inner.silence()]);

  const report = await node.doctor();
  t.same(kindsOf(report, hung), ['OrphanedPod', 'UnresponsiveMount']);
  t.same(kindsOf(report, dead), ['OrphanedPod', 'NestedMount', 'DeadMount']);
  t.same(kindsOf(report, silent), ['OrphanedPod', 'UnresponsiveMount', 'NestedMount']);
  t.equal(inner.swallowed(), 0, 'the mount below a hung one is not asked');

  t.equal((await node.sweep()).status, 0);
  t.same(mountsUnder(node.root), []);
  t.same(readdirSync(`${node.root}/pods`), []);
});

t.test('a healthy CSI mount is left to its driver unless overridden', asRoot, async (t) => {
  const node = kubeletTree(t);
  const planted = plantCanary(`${node.base}/data`);
  const orphan = node.pod('orphaned');
  const mountPoint = bind(`${node.base}/data`, orphan.csi());
  const secret = orphan.secret();

  t.match((await node.sweep()).repairs, [{ spared: [/left to its driver/] }]);
  t.same([isMounted(mountPoint), existsSync(secret)], [true, false]);
  await node.sweep('--override-drivers');
  t.notOk(existsSync(orphan.path));
  t.strictSame(snapshot(`${node.base}/data`), planted);
});

t.test('a CSI directory that the running kubelet knows stays', needsRoot('FUSE'), async (t) => {
  const node = kubeletTree(t);
  const [known, later] = [node.pod('orphaned'), node.pod('orphaned')];
  const { path } = support.hungMount(t, known.csi());
  const kubelet = await node.kubelet();
  // A process's start is known only to a clock tick or two.
  const soon = new Date(Date.now() + 60_000);
  utimesSync(put(`${later.csi()}/../vol_data.json`, '{}'), soon, soon);

  const { findings } = await node.doctor(known.uid);
  t.match(findingOf({ findings }, 'LeftoverCsiVolume').next, /only a restart helps/);
  await node.sweep();
  t.notOk(isMounted(path), 'the hung mount goes all the same');
  t.ok(existsSync(`${path}/../vol_data.json`));
  t.notOk(existsSync(later.path), 'one that came after its start goes');

  await kubelet.stop();
  await node.sweep();
  t.notOk(existsSync(known.path));
});

t.test(
  'a caller stuck on a hung mount is woken, unless others share it',
  needsRoot('FUSE'),
  async (t) => {
    const node = kubeletTree(t);
    await node.kubelet();
    const own = await support.fuseServer(t, node.pod('orphaned').volume('flex', 'own'));
    const shared = await support.fuseServer(t, node.pod('orphaned').volume('flex', 'shared'));
    const inLivePod = bind(shared.path, node.pod('live').volume('flex', 'shared'));
    await Promise.all([own.silence(), shared.silence()]);
    const stuck = once(spawn('stat', ['-f', own.path]), 'close');
    await support.eventually(() => own.swallowed() > 0);

    // Its probes can't be killed, and stay behind.
    await node.doctor();
    t.notOk(kindsOf(await node.doctor()).includes('BusyMount'));
    const { status, repairs } = await node.sweep();
    t.equal(status, 0);
    const reasons = repairs.flatMap(({ notices }) => notices.map(({ reason }) => reason));
    if (!t.ok(reasons.includes('ConnectionAborted'))) return;
    t.same(await stuck, [1, null]);
    await shared.resume();
    t.ok(existsSync(`${inLivePod}/a`), 'the shared filesystem still works');
    t.notOk(isMounted(shared.path));
  },
);

t.test('a hung mount that an overlay is built on is not aborted', needsRoot('FUSE'), async (t) => {
  const node = kubeletTree(t);
  await node.kubelet();
  const server = await support.fuseServer(t, node.pod('orphaned').volume('flex', 'layers'));
  const merged = `${node.base}/merged`;
  mkdirSync(merged);
  const layers = `lowerdir=${server.path}/a:${server.path}/b`;
  support.run('mount', ['-t', 'overlay', '-o', layers, 'overlay', merged]);
  await server.silence();

  await node.sweep();
  t.notOk(isMounted(server.path));
  await server.resume();
  t.ok(existsSync(`${merged}/deep`), 'the overlay still works');
});

t.test('only the known plugins hold disposable files', asRoot, async (t) => {
  const node = kubeletTree(t);
  put(`${node.pod('orphaned').path}/volumes/constructor/pv/rows`, 'kept');
  t.match((await node.sweep()).repairs, [{ notices: [{ reason: 'Quarantined' }] }]);
});

t.test("the kubelet's own files are not quarantined", asRoot, async (t) => {
  const node = kubeletTree(t);
  const { path } = node.pod('orphaned');
  const own = ['userns', '.2596996162', 'containers/app/0329d56b', 'plugins/a~b/cache/ready'];
  for (const name of own) put(`${path}/${name}`, 'bookkeeping');
  const device = put(`${node.base}/device`);
  mkdirSync(`${path}/volumeDevices/kubernetes.io~csi`, { recursive: true });
  symlinkSync(device, `${path}/volumeDevices/kubernetes.io~csi/pv`);
  t.match(await node.sweep(), { status: 0 });
  t.same([path, `${node.root}/quarantine`, device].map(existsSync), [false, false, true]);
});

t.test('what sweep quarantines can be listed and purged', asRoot, async (t) => {
  const node = kubeletTree(t);
  const pod = node.pod('terminating', { name: 'web-0' });
  put(`${pod.csi()}/rows`, 'kept');
  const staging = `${node.root}/plugins/kubernetes.io/csi/${DRIVER}/a`;
  put(`${staging}/vol_data.json`, JSON.stringify({ driverName: DRIVER, volumeHandle: 'vol-a' }));
  put(`${staging}/globalmount/rows`, 'kept');
  support.mountTmpfs(`${staging}/globalmount`);
  const first = { from: '/earlier', time: '2024-01-02T03:04:05.000Z' };
  const id = '20240102T030405Z-0a1b2c3d';
  put(`${node.root}/quarantine/${id}/origin.json`, JSON.stringify({ version: 1, ...first }));
  put(`${node.root}/quarantine/${id}/files/rows`, 'kept');
  put(`${node.root}/quarantine/not-ours/rows`, 'kept');
  await node.sweep('--override-drivers');

  const quarantine = (...args) => cli(t, ['quarantine', ...args, '--root', node.root]);
  const entries = JSON.parse((await quarantine('list', '--json')).stdout);
  t.equal(entries.length, 3);
  t.has(
    entries.toSorted((a, b) => a.from.localeCompare(b.from)),
    [
      { id, ...first },
      { driver: DRIVER, handle: 'vol-a' },
      { pod: { uid: pod.uid, name: 'web-0', namespace: 'shop' }, driver: DRIVER, handle: 'vol-pv' },
    ],
  );
  t.match((await quarantine('list')).stdout, /shop\/web-0 +vol-pv/);
  t.equal((await quarantine('purge')).status, 0);
  t.same(readdirSync(`${node.root}/quarantine`), ['not-ours']);
});

t.test('an orphan with a file to keep goes in one sweep', asRoot, async (t) => {
  const node = kubeletTree(t);
  for (const name of ['notes', 'volume-subpaths/pv/app/0']) {
    const pod = node.pod('orphaned');
    put(`${pod.path}/${name}`, 'kept');
    pod.emptyDir();
    pod.age();
  }
  const repair = { outcome: 'repaired', notices: [{ reason: 'Quarantined' }] };
  const swept = await node.sweep('--min-age=5m');
  t.match(swept, { status: 0, repairs: [repair, repair] });
  for (const { steps } of swept.repairs) t.ok(steps.some(({ path }) => path.endsWith('/cache')));
});

t.test('an orphan that goes only in part has every step reported', asRoot, async (t) => {
  const node = kubeletTree(t, { disk: true });
  const pod = node.pod('orphaned');
  const cache = pod.emptyDir();
  const stuck = `${pod.path}/containers`;
  mkdirSync(`${stuck}/app`, { recursive: true });
  support.run('chattr', ['+i', stuck]);
  support.cleanUp(t, () => support.run('chattr', ['-i', stuck]));
  pod.age();
  const { status, repairs, podDirectories, newerThanList } = await node.sweep('--min-age=5m');
  t.same([status, repairs.length, podDirectories, newerThanList], [1, 1, 1, []]);
  t.match(repairs[0], {
    outcome: 'blocked',
    steps: [
      { path: cache, result: 'done' },
      { path: pod.path, result: 'blocked', message: /EPERM/ },
    ],
  });
});
