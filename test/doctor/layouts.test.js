// Roots and pod directories that are not laid out plainly.
import { existsSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import t from 'tap';
import * as support from '../support/index.js';
import { cli, findingOf, kindsOf, kubeletTree, put } from './helpers.js';

const { bind, mountsUnder, mountTmpfs, needsRoot, plantCanary, snapshot } = support;
const asRoot = needsRoot("reading every process's namespace");

t.test("from outside the kubelet's mount namespace, as the DaemonSet runs", asRoot, async (t) => {
  const node = kubeletTree(t);
  const planted = plantCanary(`${node.base}/data`);
  // From here the root is an empty directory. Only the other namespace has the pods.
  mountTmpfs(node.root);
  const [orphan, lingering] = [node.pod('orphaned'), node.pod('orphaned')];
  bind(`${node.base}/data`, `${orphan.emptyDir()}/foreign`);
  const secret = lingering.secret();
  await support.holdInContainer(t, secret);
  const host = await support.holdNamespaceCopy(t);
  support.umount(node.root, { lazy: true });

  const flags = ['--mount-namespace', host.namespace];
  const report = await node.doctor(...flags);
  t.same(kindsOf(report, orphan), ['OrphanedPod', 'NestedMount']);
  t.same(kindsOf(report, lingering), ['StillRunning']);
  t.equal((await node.sweep(...flags)).status, 0);
  t.same(readdirSync(`/proc/${host.pid}/root${node.root}/pods`), [lingering.uid]);
  t.strictSame(snapshot(`${node.base}/data`), planted);
});

t.test('a root behind a symlink that is a shared bind of itself', asRoot, async (t) => {
  const node = kubeletTree(t, { shared: true });
  bind(node.root, node.root);
  symlinkSync(node.root, `${node.base}/link`);
  const live = node.pod('live');
  live.secret();
  const orphan = node.pod('orphaned');
  orphan.secret();
  t.equal(mountsUnder(orphan.path).length, 2, 'each mount has a propagated copy');

  const flags = ['--kubelet-root', `${node.base}/link/`];
  t.same(kindsOf(await node.doctor(...flags)), ['OrphanedPod']);
  t.equal((await node.sweep(...flags)).status, 0);
  t.same([mountsUnder(orphan.path).length, mountsUnder(live.path).length], [0, 2]);
  t.notOk(existsSync(orphan.path));
});

t.test('mounts that multiply, or cover a whole directory', asRoot, async (t) => {
  const node = kubeletTree(t, { shared: true });
  const planted = plantCanary(`${node.base}/data`);
  const [multiplied, covered] = [node.pod('orphaned'), node.pod('orphaned')];
  const volume = multiplied.volume('local-volume', 'pv');
  for (let i = 0; i < 5; i++) bind(volume, volume);
  covered.secret();
  bind(`${node.base}/data`, `${covered.path}/volumes`);

  t.match(findingOf(await node.doctor(), 'StackedMounts').cause, /^\d+ mounts are stacked/);
  t.equal((await node.sweep()).status, 0);
  t.same(mountsUnder(node.root), []);
  t.same(readdirSync(`${node.root}/pods`), []);
  t.strictSame(snapshot(`${node.base}/data`), planted);
});

t.test('nothing is reached through a symlink or deleted under a holder', asRoot, async (t) => {
  const node = kubeletTree(t);
  const data = `${node.base}/data`;
  const planted = plantCanary(data);
  const [linked, held] = [node.pod('orphaned'), node.pod('orphaned')];
  symlinkSync(data, `${linked.volume('empty-dir', '')}cache`);
  symlinkSync(data, `${linked.path}/volumes/kubernetes.io~secret`);
  symlinkSync(data, `${node.root}/pods/11111111-2222-3333-4444-555555555555`);
  const cache = held.emptyDir();
  const holder = await support.holdCwd(t, cache);

  t.match(findingOf(await node.doctor(), 'DirectoryInUse').holders, [{ pid: holder.pid }]);
  await node.sweep();
  t.strictSame(snapshot(data), planted);
  t.same([existsSync(linked.path), existsSync(`${cache}/file`)], [false, true]);
});

t.test("a root that is no kubelet's is refused", async (t) => {
  const node = kubeletTree(t);
  const doctor = (root) => cli(t, ['doctor', '--kubelet-root', root, '--pods', node.listFile()]);
  t.match(await doctor(`${node.base}/none`), { status: 2, stderr: /no kubelet root at/ });
  mkdirSync(`${node.base}/empty`);
  t.match(await doctor(mountTmpfs(`${node.base}/empty`)), { status: 2, stderr: /no pods dir/ });
  put(`${node.root}/mountwarden-root.json`, '{}');
  t.match(await doctor(node.root), { status: 2, stderr: /belongs to `mountwarden run`/ });
});

t.test('a root that does not answer is an error, not a hang', needsRoot('FUSE'), async (t) => {
  const node = kubeletTree(t);
  support.hungMount(t, `${node.root}/plugins`);
  t.match(await node.doctor(), { status: 1, stderr: /plugins does not answer/ });
});
