// In any doubt, nothing is an orphan.
import { existsSync, mkdirSync, readdirSync, utimesSync } from 'node:fs';
import t from 'tap';
import { openExaminer } from '../../dist/doctor/open.js';
import { removePlainOrphans } from '../../dist/doctor/plain-orphans.js';
import { carryOut, sweepCases } from '../../dist/doctor/sweep.js';
import { listQuarantine } from '../../dist/teardown/quarantine.js';
import * as support from '../support/index.js';
import { cli, HOUR_AGO, kindsOf, kubeletTree, podObject, put } from './helpers.js';

const { holdInContainer, isMounted, needsRoot } = support;
const asRoot = needsRoot("reading every process's namespace");
const AT_ONCE = { apply: true, minAgeMs: 0, detachAfterMs: 0 };

async function open(t, node, options) {
  const { examiner, close } = await openExaminer({
    kubeletRoot: node.root,
    pods: options?.pods ?? node.listFile(),
    ...options,
  });
  t.teardown(close);
  return examiner;
}

const sweepWith = async (examiner, options) =>
  sweepCases(examiner, await examiner.examine(), { ...AT_ONCE, ...options });

t.test('a search for holders that runs out of time deletes nothing', asRoot, async (t) => {
  const node = kubeletTree(t);
  const [withFiles, bare] = [node.pod('orphaned'), node.pod('orphaned')];
  const file = `${withFiles.emptyDir()}/file`;
  await sweepWith(await open(t, node, { scanTimeoutMs: 0 }));
  t.same([file, bare.path].map(existsSync), [true, true]);
  await sweepWith(await open(t, node));
  t.same([withFiles.path, bare.path].map(existsSync), [false, false]);
});

t.test('a name that is not found says when the list is in doubt', async (t) => {
  const node = kubeletTree(t);
  const examiner = await open(t, node, { pods: node.listFile({ kind: 'List', items: [] }) });
  await t.rejects(examiner.examine({ pod: 'shop/web' }), { message: /what kubectl prints/ });
});

t.test('a list that may be incomplete removes nothing', asRoot, async (t) => {
  const node = kubeletTree(t);
  const orphan = node.pod('orphaned');
  const secret = orphan.secret();
  const podLogs = `${node.base}/logs`;
  mkdirSync(`${podLogs}/bank_ledger-0_${orphan.uid}`, { recursive: true });
  const { items } = node;
  const doubts = [
    [{ kind: 'PodList', metadata: { continue: 'next' }, items }, /one page/],
    [{ kind: 'PodList', metadata: { remainingItemCount: 3 }, items }, /one page/],
    [{ kind: 'List', items: [] }, /what kubectl prints when it fails/],
    [{ kind: 'List', items }, /no pod in the list is on node other/, 'other'],
    [{ kind: 'List', items: items.slice(1) }, /only namespace shop.* bank/],
  ];
  for (const [document, reason, name] of doubts) {
    const examiner = await open(t, node, { pods: node.listFile(document), podLogs, node: name });
    const { doubt, cases } = await examiner.examine();
    t.match(doubt, reason);
    t.same(cases, []);
    t.match(await examiner.examine({ pod: 'bank/ledger-0' }), { doubt: reason });
    await sweepWith(examiner);
    t.ok(isMounted(secret));
  }
  await sweepWith(await open(t, node, { podLogs }));
  t.notOk(existsSync(orphan.path), 'the whole list does remove it');
});

t.test('a file that is no pod list is bad input', async (t) => {
  const node = kubeletTree(t);
  const orphan = node.pod('orphaned');
  const whole = JSON.stringify({ kind: 'List', items: node.items });
  const inputs = [
    ['', /JSON/],
    [whole.slice(0, -40), /JSON/],
    [JSON.stringify(node.items[0]), /a Pod, not a list/],
    ['{"kind":"Status","message":"forbidden"}', /an error: forbidden/],
    ['{"kind":"List","items":[{"kind":"Node","metadata":{"uid":"1"}}]}', /holds a Node/],
    ['{"kind":"List","items":[{"metadata":{"name":"web"}}]}', /web has no uid/],
  ];
  const args = ['sweep', '--kubelet-root', node.root, '--pods', '-', '--apply', '--min-age=0'];
  await Promise.all(
    inputs.map(async ([input, stderr]) =>
      t.match(await cli(t, args, { input }), { status: 2, stderr }),
    ),
  );
  t.ok(existsSync(orphan.path));
});

t.test('age counts up to the time of the list', asRoot, async (t) => {
  const node = kubeletTree(t);
  const [young, newerThanList, old] = [1, 2, 3].map(() => node.pod('orphaned'));
  newerThanList.age(new Date(Date.now() - 1_800_000));
  old.age(new Date(Date.now() - 7_200_000));
  const pods = node.listFile();
  utimesSync(pods, HOUR_AGO, HOUR_AGO);
  await sweepWith(await open(t, node, { pods }), { minAgeMs: 300_000 });
  t.same(
    [young, newerThanList, old].map(({ path }) => existsSync(path)),
    [true, true, false],
  );
});

t.test('a pod that a kubelet has made since the list is no orphan', asRoot, async (t) => {
  const node = kubeletTree(t);
  await node.kubelet();
  const starting = node.pod('orphaned');
  const secret = starting.secret();
  starting.age(new Date(Date.now() - 1_800_000));
  const pods = node.listFile();
  utimesSync(pods, HOUR_AGO, HOUR_AGO);

  const args = ['sweep', '--kubelet-root', node.root, '--apply', '--min-age=0', '--pods'];
  await cli(t, [...args, pods]);
  t.ok(isMounted(secret));
  await cli(t, [...args, '-'], { wrapper: ['sh', '-c', 'exec "$@" < "$0"', pods] });
  t.ok(isMounted(secret), 'a file on standard input has an age too');
  await node.sweep();
  t.notOk(isMounted(secret), 'a newer list does remove it');
});

t.test('what is newer than an old list is in doubt, at any --min-age', asRoot, async (t) => {
  const node = kubeletTree(t);
  const newer = node.pod('orphaned');
  const staging = `${node.root}/plugins/kubernetes.io/csi/disk.io/a`;
  const mounts = [newer.secret(), support.mountTmpfs(`${staging}/globalmount`)];
  const source = ['--pods', node.listFile()];
  const age = (path, days) => utimesSync(path, ...[0, 0].fill(Date.now() / 1000 - days * 86_400));
  age(source[1], 3);
  const sweepAll = () =>
    node.command('sweep', ['--apply', '--min-age=0', '--override-drivers'], source);

  const { stdout } = await node.command('doctor', [], source);
  t.match(stdout, /The pod list is 3d old\. 1 directory is newer/);
  t.notMatch(stdout, 'OrphanedPod');
  age(staging, 4);
  t.match(await sweepAll(), { status: 1, stdout: /may be about to use it/ });
  t.same(mounts.map(isMounted), [true, true]);
  age(newer.path, 4);
  age(staging, 2);
  t.match(await sweepAll(), { stdout: /staged after the pod list was made/ });
  t.same(mounts.map(isMounted), [false, true]);
});

t.test("another cluster's list removes nothing beside a kubelet", asRoot, async (t) => {
  const [node, other] = [kubeletTree(t), kubeletTree(t)];
  await node.kubelet();
  const secret = node.pod('live').secret();
  const args = ['--json', '--apply', '--min-age=0'];
  const result = await node.command('sweep', args, ['--pods', other.listFile()]);
  t.match(result, { status: 1, doubt: /another cluster/ });
  t.ok(isMounted(secret));
});

t.test('static pods are live, with or without a mirror', asRoot, async (t) => {
  const node = kubeletTree(t);
  const unmirrored = node.pod('orphaned', { uid: '0123456789abcdef0123456789abcdef' });
  const oddlyNamed = node.pod('orphaned', { uid: 'etcd' });
  const [mirrored, withOwnUid] = [node.pod('orphaned'), node.pod('orphaned')];
  const annotations = { 'kubernetes.io/config.mirror': mirrored.uid };
  node.items.push(podObject({ name: 'proxy', state: 'terminating', annotations }));
  put(`${node.base}/static/pod.yaml`, `metadata:\n  uid: ${withOwnUid.uid}\n`);
  const config = put(`${node.base}/config.yaml`, 'staticPodPath: "static"\n');
  await node.kubelet(`--config=${config}`);
  const secrets = [unmirrored, oddlyNamed, mirrored, withOwnUid].map((pod) => pod.secret());

  t.match(await node.doctor(), { status: 0 });
  await node.sweep('--override-drivers');
  t.same(secrets.map(isMounted), [true, true, true, true]);
});

t.test('a force-deleted pod whose container runs is untouched', asRoot, async (t) => {
  const node = kubeletTree(t);
  const [onDisk, inMemory, onVolume] = [1, 2, 3].map(() => node.pod('orphaned'));
  mkdirSync(`${node.base}/data`);
  const bound = [
    onDisk.emptyDir(),
    inMemory.secret(),
    support.bind(`${node.base}/data`, onVolume.volume('local-volume', 'pv')),
  ];
  const containers = [];
  for (const path of bound) containers.push(await holdInContainer(t, path));
  const before = support.snapshot(node.root);

  t.same(kindsOf(await node.doctor()), ['StillRunning', 'StillRunning', 'StillRunning']);
  t.match(await node.sweep(onDisk.uid), { status: 1, repairs: [{ outcome: 'held' }] });
  await node.sweep();
  t.strictSame(support.snapshot(node.root), before);
  t.ok(isMounted(bound[2]));

  await Promise.all(containers.map((each) => each.release()));
  await support.holdNamespaceCopy(t);
  await node.sweep();
  t.same(bound.map(existsSync), [false, false, false], 'a mere copy of the mounts is no container');
});

t.test('what changes after the diagnosis is seen before acting', asRoot, async (t) => {
  const node = kubeletTree(t);
  const [relisted, restarted] = [node.pod('orphaned'), node.pod('orphaned')];
  const secrets = [relisted.secret(), restarted.secret()];
  const examiner = await open(t, node);
  const diagnosis = await examiner.examine();
  t.equal(diagnosis.cases.length, 2);

  node.items.push(podObject({ uid: relisted.uid, name: 'late', state: 'live' }));
  node.listFile();
  await holdInContainer(t, secrets[1]);
  t.match(await sweepCases(examiner, diagnosis, AT_ONCE), [
    { outcome: 'held' },
    { outcome: 'held' },
  ]);
  const stale = diagnosis.cases.find(({ pod }) => pod.uid === restarted.uid);
  t.match(await carryOut(examiner, stale, AT_ONCE), {
    outcome: 'blocked',
    reason: /runs in the pod/,
  });
  t.same(
    secrets.map((path) => existsSync(`${path}/pass`)),
    [true, true],
  );
});

t.test('orphans that go together are each checked as one alone is', asRoot, async (t) => {
  const node = kubeletTree(t);
  const pods = Array.from({ length: 48 }, () => node.pod('orphaned'));
  for (const pod of pods) {
    pod.emptyDir();
    pod.csi();
    put(`${pod.path}/volume-subpaths/pv/app/0`);
  }
  const [relisted, held, bound, contained, mounted, written, strewn, odd] = pods;
  await support.holdCwd(t, held.emptyDir());
  support.bind(bound.emptyDir(), `${node.base}/elsewhere`);
  put(`${odd.path}/notes`, 'kept');
  put(`${strewn.csi()}/../driver.json`, 'kept');
  const planted = support.plantCanary(`${node.base}/data`);
  const examiner = await open(t, node);
  examiner.examinePods = async (uids) => {
    delete examiner.examinePods;
    node.items.push(podObject({ uid: relisted.uid, name: 'late', state: 'live' }));
    node.listFile();
    const seen = await examiner.examinePods(uids);
    await holdInContainer(t, contained.emptyDir());
    support.bind(`${node.base}/data`, `${mounted.emptyDir()}/foreign`);
    put(`${written.csi()}/rows`, 'kept');
    return seen;
  };
  t.same(await removePlainOrphans(await open(t, node), { minAgeMs: 3_600_000 }), []);
  t.equal((await removePlainOrphans(examiner, AT_ONCE)).length, 42);
  await node.sweep();

  const spared = [relisted, held, bound, contained];
  t.same(readdirSync(`${node.root}/pods`).sort(), spared.map(({ uid }) => uid).sort());
  t.ok(spared.every(({ volume }) => existsSync(`${volume('empty-dir', 'cache')}/file`)));
  t.strictSame(support.snapshot(`${node.base}/data`), planted);
  const kept = await listQuarantine(examiner.root.place.child('quarantine'));
  t.same(Object.fromEntries(kept.map(({ pod, handle }) => [pod.uid, handle])), {
    [written.uid]: 'vol-pv',
    [strewn.uid]: 'vol-pv',
    [odd.uid]: undefined,
  });
});

t.test("without the node's pids, no pod counts as stopped", needsRoot('unshare'), async (t) => {
  const node = kubeletTree(t);
  const orphan = node.pod('orphaned');
  // A kubelet that has stopped leaves no socket.
  mkdirSync(`${node.root}/pod-resources`);
  const args = ['sweep', '--kubelet-root', node.root, '--pods', node.listFile()];
  const wrapper = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const result = await cli(t, [...args, '--apply', '--min-age=0'], { wrapper });
  t.match(result, { status: 1, stdout: /hostPID/ });
  t.ok(existsSync(orphan.path));
});
