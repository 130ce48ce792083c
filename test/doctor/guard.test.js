import { existsSync, readdirSync } from 'node:fs';
import t from 'tap';
import { Backoff, RateLimit } from '../../dist/doctor/guard/pacing.js';
import * as support from '../support/index.js';
import { apiServer } from './api-server.js';
import { kubeletTree, podObject, start } from './helpers.js';

const { deadMount, isMounted, needsRoot } = support;
const eventually = (check) => support.eventually(check, { timeoutMs: 60_000 });
const withFuse = needsRoot('FUSE');

/** The interval is long, so only events can prompt a scan. */
async function guard(t, node, api, ...flags) {
  const fixed = ['--kubelet-root', node.root, '--interval=1h', '--metrics-address=127.0.0.1:0'];
  const { child, output, ended } = start(t, ['guard', ...fixed, ...api.flags, ...flags]);
  const [, address] = await eventually(() => /"metricsAddress":"(.*?)"/.exec(output.stderr));
  const get = (path) => fetch(`http://${address}${path}`);
  await eventually(async () => (await get('/readyz')).ok && api.watches.size > 0);
  const metric = async (name) => {
    const lines = (await (await get('/metrics')).text()).split('\n');
    const line = lines.find((each) => each.startsWith(`mountwarden_guard_${name} `));
    return Number(line.split(' ').at(-1));
  };
  return { get, metric, stop: () => (child.kill('SIGTERM'), ended) };
}

function terminate(api, { uid, object }) {
  Object.assign(object, podObject({ uid, name: object.metadata.name, state: 'terminating' }));
  api.send('MODIFIED', object);
}

t.test('without --apply it only reports, on the pod or the node', withFuse, async (t) => {
  const node = kubeletTree(t);
  const [pod, orphan] = [node.pod('terminating'), node.pod('orphaned')];
  const api = await apiServer(t, node);
  const running = await guard(t, node, api, '--min-age=0');
  const { path } = deadMount(t, pod.csi());

  const eventOf = (reason) => eventually(() => api.events.find((each) => each.reason === reason));
  t.match(await eventOf('DeadMount'), {
    type: 'Warning',
    involvedObject: { kind: 'Pod', namespace: 'shop', name: 'terminating', uid: pod.uid },
  });
  t.match(await eventOf('OrphanedPod'), { involvedObject: { kind: 'Node' }, message: orphan.uid });
  t.equal(await running.metric('findings{kind="DeadMount"}'), 1);
  t.equal((await running.stop()).status, 0);
  t.equal(api.events.filter(({ reason }) => reason === 'OrphanedPod').length, 1);
  t.same([isMounted(path), existsSync(orphan.path)], [true, true]);
});

t.test('it outlives an expired watch and a restart of the API server', withFuse, async (t) => {
  const node = kubeletTree(t);
  const pods = ['a', 'b', 'c'].map((name) => node.pod('live', { name }));
  const paths = pods.map((pod) => deadMount(t, pod.csi()).path);
  const api = await apiServer(t, node);
  const running = await guard(t, node, api, '--min-age=0', '--apply');

  terminate(api, pods[0]);
  await eventually(() => !isMounted(paths[0]));
  t.same(paths.map(isMounted), [false, true, true]);

  node.items.splice(node.items.indexOf(pods[1].object), 1);
  api.send('ERROR', { kind: 'Status', code: 410, message: 'too old resource version' });
  await eventually(() => !existsSync(pods[1].path) && api.watches.size > 0);

  await api.stop();
  await eventually(async () => (await running.metric('in_doubt')) === 1);
  t.same(
    [(await running.get('/readyz')).status, (await running.get('/healthz')).status],
    [503, 200],
  );
  t.ok(isMounted(paths[2]), 'with no list, a live pod is no orphan');
  node.items.pop();
  await api.restart();
  await eventually(async () => (await running.metric('repairs_total{outcome="repaired"}')) === 3);
  t.notOk(existsSync(pods[2].path));
});

t.test('a watch that lags makes no orphan, and repairs are rate-limited', withFuse, async (t) => {
  const node = kubeletTree(t);
  const api = await apiServer(t, node);
  const running = await guard(t, node, api, '--min-age=0', '--apply', '--max-repairs=3');
  const unannounced = node.pod('live').secret();
  await eventually(async () => (await running.metric('repairs_total{outcome="held"}')) === 1);
  t.ok(isMounted(unannounced));

  api.send('ADDED', node.items.at(-1));
  for (let i = 0; i < 5; i++) node.pod('orphaned');
  support.mountTmpfs(`${node.root}/plugins/prompt`);
  await eventually(async () => (await running.metric('repairs_total{outcome="repaired"}')) === 2);
  await eventually(async () => (await running.metric('repairs_deferred')) === 3);
  t.equal(readdirSync(`${node.root}/pods`).length, 4);
});

t.test("a mount at risk goes once the deleted pod's container ends", withFuse, async (t) => {
  const node = kubeletTree(t);
  const planted = support.plantCanary(`${node.base}/data`);
  const pod = node.pod('live');
  const container = await support.holdInContainer(t, pod.emptyDir());
  const foreign = support.bind(`${node.base}/data`, `${pod.emptyDir()}/foreign`);
  const api = await apiServer(t, node);
  const running = await guard(t, node, api, '--apply');
  await eventually(() => api.events.some(({ reason }) => reason === 'DataAtRisk'));

  const scanned = await running.metric('last_scan_timestamp_seconds');
  pod.object.metadata.deletionTimestamp = new Date().toISOString();
  api.send('MODIFIED', pod.object);
  await eventually(async () => (await running.metric('last_scan_timestamp_seconds')) > scanned);
  t.ok(isMounted(foreign), 'not while it runs');
  await container.release();
  await eventually(() => !isMounted(foreign));
  t.strictSame(support.snapshot(`${node.base}/data`), planted);
});

t.test('so does one whose pod was deleted before guard started', withFuse, async (t) => {
  const node = kubeletTree(t);
  support.plantCanary(`${node.base}/data`);
  const pods = [node.pod('stopping'), node.pod('live')];
  const containers = await Promise.all(
    pods.map((pod) => support.holdInContainer(t, pod.emptyDir())),
  );
  const paths = pods.map((pod) => support.bind(`${node.base}/data`, `${pod.emptyDir()}/foreign`));
  const api = await apiServer(t, node);
  await guard(t, node, api, '--apply');
  await eventually(() => api.events.some(({ reason }) => reason === 'DataAtRisk'));

  for (const container of containers.toReversed()) await container.release();
  await eventually(() => !isMounted(paths[0]));
  t.ok(isMounted(paths[1]), "a live pod's container will be started again");
});

t.test('pacing', async (t) => {
  const rate = new RateLimit(2);
  for (const now of [0, 10_000]) rate.record(now);
  t.same([rate.waitMs(20_000), rate.waitMs(60_000)], [40_000, 0]);
  const backoff = new Backoff();
  const waits = Array.from({ length: 8 }, () => (backoff.record('a', 0), backoff.waitMs('a', 0)));
  t.same(waits, [5000, 10_000, 20_000, 40_000, 80_000, 160_000, 300_000, 300_000]);
  backoff.keepOnly(new Set());
  t.equal(backoff.waitMs('a', 0), 0);
});
