import { existsSync, readFileSync, symlinkSync } from 'node:fs';
import t from 'tap';
import { defaultCredentials, defaultNodeName } from '../../dist/doctor/defaults.js';
import { findKubelets, flagOf, listProcesses } from '../../dist/doctor/kubelet-process.js';
import { openExaminer } from '../../dist/doctor/open.js';
import { sweepCases } from '../../dist/doctor/sweep.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { needsRoot, scratch } from '../support/index.js';
import { apiServer } from './api-server.js';
import { fakeKubelet, kubeletTree, NODE, put } from './helpers.js';

t.test('only a whole list of this very node makes an orphan', needsRoot('/proc'), async (t) => {
  const node = kubeletTree(t);
  const [live, orphan] = [node.pod('live'), node.pod('orphaned')];
  const api = await apiServer(t, node);
  api.pageSize = 1;
  const attempt = async (options) => {
    const { examiner, close } = await openExaminer({
      kubeletRoot: node.root,
      kubeconfig: api.kubeconfig,
      node: NODE,
      ...options,
    });
    const diagnosis = await examiner.examine();
    await sweepCases(examiner, diagnosis, { apply: true, minAgeMs: 0, detachAfterMs: 0 });
    close();
    return diagnosis.doubt;
  };
  const onLastPage = (answer) => (url, reply, response) =>
    url.searchParams.get('continue') === '2' && (answer(reply, response), true);

  const failures = [
    [(reply) => reply(410, { message: 'the token has expired' }), /HTTP 410 the token has/],
    [(reply) => reply(403, { message: 'forbidden' }), /HTTP 403/],
    [(reply) => reply(200, { kind: 'Status', message: 'oops' }), /oops/],
    [(reply) => reply(200, { items: [], metadata: { continue: '2' } }), /no next one/],
    [(_, response) => response.end('{"kind":"PodList","items":['), /JSON/],
    [(_, response) => response.write('{"items":['), /no answer/, { apiTimeoutMs: 500 }],
  ];
  for (const [answer, doubt, options] of failures) {
    api.intercept = onLastPage(answer);
    t.match(await attempt(options), doubt);
  }
  api.intercept = () => false;
  t.match(await attempt({ node: 'typo' }), /no node named typo/);
  api.node.status = { nodeInfo: { bootID: 'of another machine' } };
  t.match(await attempt(), /another machine/);
  await api.stop();
  t.match(await attempt(), /ECONNREFUSED/);
  t.ok(existsSync(orphan.path));

  await api.restart();
  api.node.status.nodeInfo.bootID = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
  t.equal(await attempt(), undefined);
  t.same([existsSync(live.path), existsSync(orphan.path)], [true, false]);
  t.notOk(api.requests.some(({ searchParams }) => searchParams.has('resourceVersion')));
});

t.test("a credential program that never answers doesn't hang it", async (t) => {
  const node = kubeletTree(t);
  const api = await apiServer(t, node);
  const config = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
  // It ends when its input does, with doctor.
  config.users[0].user = { exec: { command: 'cat', args: [] } };
  put(api.kubeconfig, JSON.stringify(config));
  const result = await node.command('doctor', ['--json', '--api-timeout=200ms'], api.flags);
  t.match(result, { status: 1, doubt: /no answer/ });
});

t.test('a broken kubeconfig is bad input, and is not quoted', async (t) => {
  const node = kubeletTree(t);
  const kubeconfig = put(`${node.base}/config`, 'users:\n  token: hunter2\n bad: [');
  const { status, stderr } = await node.command('doctor', [], ['--kubeconfig', kubeconfig]);
  t.equal(status, 2);
  t.match(stderr, /config can't be used/);
  t.notMatch(stderr, 'hunter2');
});

t.test('the kubelet is found by the directory that it serves', async (t) => {
  const [ours, theirs] = [kubeletTree(t), kubeletTree(t)];
  symlinkSync(ours.root, `${ours.base}/link`);
  const flags = ['--kubeconfig', '/etc/k.conf', '--hostname_override=Node-7'];
  const { pid } = await fakeKubelet(t, [`--root-dir=${ours.base}/link`, ...flags]);
  const other = await fakeKubelet(t, ['--root-dir', theirs.root]);
  const processes = (await listProcesses()).filter((each) => [pid, other.pid].includes(each.pid));

  const found = await findKubelets(MountNamespace.own, processes, ours.root);
  t.match(found, [{ pid, kubeconfig: '/etc/k.conf', hostname: 'Node-7' }]);
  t.equal(found.length, 1);
  t.ok(found[0].startedMs > performance.timeOrigin - 1000 && found[0].startedMs <= Date.now() + 20);
  t.equal(flagOf(['k3s', 'agent', '--kubelet-arg=root-dir=/k'], 'root-dir'), '/k');
});

t.test('default credentials and node name', async (t) => {
  const prefix = scratch(t);
  const pick = (given) => defaultCredentials({ env: { KUBECONFIG: '/x' }, prefix, ...given });
  t.same(pick({}), { kind: 'none' });
  const path = put(`${prefix}/etc/kubernetes/kubelet.conf`);
  t.same(pick({}), { kind: 'kubeconfig', path });
  t.same(pick({ root: '/elsewhere' }), { kind: 'none' }, "not for a root that isn't the node's");
  const kubelet = { kubeconfig: '/k.conf', hostname: 'Node-7' };
  t.same(pick({ root: '/elsewhere', kubelet }), { kind: 'kubeconfig', path: '/k.conf' });
  put(`${prefix}/var/run/secrets/kubernetes.io/serviceaccount/token`);
  t.same(pick({ kubelet, env: { KUBERNETES_SERVICE_HOST: 'api' } }), { kind: 'service-account' });

  const certificateSubject = 'O=system:nodes\nCN=system:node:ip-10.internal';
  t.equal(defaultNodeName({ certificateSubject, kubelet, hostname: 'h' }), 'ip-10.internal');
  t.equal(defaultNodeName({ certificateSubject: 'CN=admin', kubelet, hostname: 'h' }), 'node-7');
  t.equal(defaultNodeName({ hostname: 'Host' }), 'host');
});
