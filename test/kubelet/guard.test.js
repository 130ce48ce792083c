// The faults that a real kubelet does not get over, with guard under the shipped ServiceAccount.
import { randomUUID } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, readFileSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { cli, kindsOf, put, start } from '../doctor/helpers.js';
import * as support from '../support/index.js';
import { applyToCluster, IMAGE, kubectl, KUBELET_ROOT, ON_NODE, runningPod } from './cluster.js';

const { bind, isMounted, mountsUnder, plantCanary, snapshot } = support;
const DEPLOY = join(import.meta.dirname, '../../deploy/kubernetes');
const { S: STATE } = process.env;
// The kubelet's backoff reaches 2m2s.
const eventually = (check) => support.eventually(check, { timeoutMs: 150_000 });
const listed = (...args) => JSON.parse(kubectl(['get', ...args, '-o', 'json'])).items;
const isGone = (name) => !listed('pods').some(({ metadata }) => metadata.name === name);
const podPath = (uid) => `${KUBELET_ROOT}/pods/${uid}`;

function podOf(name, spec) {
  const volumes = [
    { name: 'cache', emptyDir: {} },
    { name: 'key', secret: { secretName: 'guarded' } },
  ];
  const volumeMounts = volumes.map((volume) => ({
    name: volume.name,
    mountPath: `/${volume.name}`,
  }));
  const container = { name: 'app', ...IMAGE, volumeMounts, ...spec?.container };
  return {
    kind: 'Pod',
    metadata: { name },
    spec: { ...ON_NODE, volumes, containers: [container], ...spec?.pod },
  };
}

function running(name) {
  const { uid } = runningPod(name).metadata;
  const volume = (path) => `${podPath(uid)}/volumes/kubernetes.io~${path}`;
  return { uid, cache: volume('empty-dir/cache'), key: volume('secret/key') };
}

function serviceAccountConfig() {
  const config = JSON.parse(kubectl(['config', 'view', '--raw', '-o', 'json']));
  const token = kubectl(['-n', 'mountwarden', 'create', 'token', 'mountwarden-guard']).trim();
  config.users[0].user = { token };
  return put(`${STATE}/guard.kubeconfig`, JSON.stringify(config));
}

t.test('the API server accepts the manifests, and they grant little', async (t) => {
  t.match(kubectl(['apply', '--validate=strict', '-k', DEPLOY]), /daemonset.* created/);
  t.match(kubectl(['create', '--dry-run=server', '-f', `${DEPLOY}/one-shot.yaml`]), /created/);
  const asGuard = (...args) => kubectl(['--kubeconfig', serviceAccountConfig(), ...args]);
  t.throws(() => asGuard('get', 'secrets'), /Forbidden/);
  t.throws(() => asGuard('delete', 'pod', 'any'), /Forbidden/);
});

t.test("the kustomization's patch, uncommented, lets guard repair", async (t) => {
  const copy = support.scratch(t);
  cpSync(DEPLOY, copy, { recursive: true });
  const file = `${copy}/kustomization.yaml`;
  const uncomment = (patches) => patches.replaceAll(/^# /gm, '');
  put(file, readFileSync(file, 'utf8').replace(/^# patches:.*/ms, uncomment));
  t.match(kubectl(['apply', '--dry-run=server', '-o', 'yaml', '-k', copy]), /^ +- --apply$/m);
});

t.test('doctor names each fault, and guard clears them', async (t) => {
  const flags = ['--kubelet-root', KUBELET_ROOT, '--kubeconfig', serviceAccountConfig()];
  const doctor = () => cli(t, ['doctor', '--json', ...flags]);
  const data = `${support.scratch(t)}/data`;
  const planted = plantCanary(data);

  // This one ignores SIGTERM, and outlives its object.
  const stubborn = {
    container: { command: ['sleep', '1000'] },
    pod: { terminationGracePeriodSeconds: 1000 },
  };
  applyToCluster([
    { kind: 'Secret', metadata: { name: 'guarded' }, stringData: { pass: 'hunter2' } },
    ...['live', 'held', 'dead', 'foreign'].map((name) => podOf(name)),
    podOf('forced', stubborn),
  ]);
  const manifest = JSON.stringify({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'fixed' },
    spec: {
      hostNetwork: true,
      volumes: [{ name: 'memory', emptyDir: { medium: 'Memory' } }],
      containers: [{ name: 'app', ...IMAGE, volumeMounts: [{ name: 'memory', mountPath: '/m' }] }],
    },
  });
  put(`${STATE}/static/fixed.json`, manifest);
  const [live, held, dead, foreign, forced] = ['live', 'held', 'dead', 'foreign', 'forced'].map(
    running,
  );
  const mirror = await eventually(() => runningPod('fixed-node1'));
  const fixed = { uid: mirror.metadata.annotations['kubernetes.io/config.hash'] };
  t.match(await doctor(), { status: 0, node: 'node1' }, 'a healthy node');

  const holder = await support.holdOpenFile(t, `${held.key}/pass`);
  support.deadMount(t, `${dead.cache}/fuse`);
  const atRisk = bind(data, `${foreign.cache}/data`);
  kubectl(['delete', 'pod', 'held', 'dead', 'forced', '--wait=false']);
  await eventually(
    () => listed('pods').filter(({ status }) => status.phase === 'Succeeded').length === 2,
  );
  kubectl(['delete', 'pod', 'forced', '--force', '--grace-period=0', '--wait=false']);

  // Made elsewhere and moved in, or the kubelet would remove them half-made.
  const [record, files, hung] = [1, 2, 3].map(() => ({ uid: randomUUID() }));
  const csi = 'volumes/kubernetes.io~csi/pv';
  const draft = (pod) => `${STATE}/drafts/${pod.uid}`;
  put(`${draft(record)}/${csi}/vol_data.json`, '{"driverName":"gone.example.com"}');
  put(`${draft(files)}/${csi}/mount/rows`, 'kept');
  mkdirSync(`${draft(hung)}/${csi}/mount`, { recursive: true });
  support.hungMount(t, `${draft(hung)}/${csi}/mount`);
  for (const pod of [record, files, hung]) renameSync(draft(pod), podPath(pod.uid));

  const report = await doctor();
  t.equal(report.doubt, undefined);
  t.same(
    [live, fixed, held, dead, foreign, forced, record, files, hung].map((pod) =>
      kindsOf(report, pod),
    ),
    [
      [],
      [],
      ['BusyMount'],
      ['NestedMount', 'DeadMount'],
      ['DataAtRisk'],
      ['StillRunning'],
      ['OrphanedPod', 'LeftoverCsiVolume'],
      ['OrphanedPod', 'FilesUnderMountPoint'],
      ['OrphanedPod', 'UnresponsiveMount'],
    ],
  );
  t.match(report.findings.find(({ kind }) => kind === 'BusyMount').holders, [{ pid: holder.pid }]);

  // Housekeeping comes round every 2 s, and doctor's probe has waited that long.
  applyToCluster([podOf('newcomer')]);
  t.throws(
    () => kubectl(['wait', '--for=condition=Initialized', 'pod/newcomer', '--timeout=5s']),
    /timed out/,
    'the node is frozen',
  );

  const untouched = () => [live, fixed, forced].map(({ uid }) => mountsUnder(podPath(uid)));
  const before = untouched();
  t.notOk(before.some((mounts) => mounts.length === 0));
  const guard = start(t, ['guard', ...flags, '--apply', '--min-age=2s', '--detach-after=1s']);
  t.teardown(() => t.passing() || console.error(guard.output.stderr));

  await eventually(() => ![record, files, hung].some(({ uid }) => existsSync(podPath(uid))));
  t.ok(runningPod('newcomer'), 'the node starts pods again');
  await eventually(() => isGone('held') && isGone('dead'));
  const [entry] = readdirSync(`${KUBELET_ROOT}/quarantine`);
  t.equal(readFileSync(`${KUBELET_ROOT}/quarantine/${entry}/files/rows`, 'utf8'), 'kept');

  t.ok(isMounted(atRisk), 'a running pod keeps even a foreign mount');
  kubectl(['delete', 'pod', 'foreign', '--wait=false']);
  await eventually(() => isGone('foreign'));
  t.strictSame(snapshot(data), planted, 'the files behind the foreign mount survive');

  t.same(untouched(), before);
  const events = listed('events', '-A').filter(({ source }) => source.component === 'mountwarden');
  const reasonsOf = (name) =>
    events.filter((each) => each.involvedObject.name === name).map(({ reason }) => reason);
  t.same(reasonsOf('held').toSorted(), ['BusyMount', 'LazilyDetached', 'Repaired']);
  t.ok(reasonsOf('node1').includes('UnresponsiveMount'));
  guard.child.kill('SIGTERM');
  t.equal((await guard.ended).status, 0);
});
