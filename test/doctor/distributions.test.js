// Kubelets that don't say plainly which root they serve.
import { existsSync, mkdirSync, readFileSync, rmdirSync } from 'node:fs';
import t from 'tap';
import { parse } from 'yaml';
import { findKubelets, listProcesses } from '../../dist/doctor/kubelet-process.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { isMounted, needsRoot } from '../support/index.js';
import { cli, fakeKubelet, kubeletTree, put } from './helpers.js';

const asRoot = needsRoot("reading every process's namespace");
const kubeletsOf = async ({ root }) =>
  findKubelets(MountNamespace.own, await listProcesses(), root);

t.test('k3s hides its root, so it may be serving this one', asRoot, async (t) => {
  const node = kubeletTree(t);
  const record = `${node.pod('orphaned').csi()}/../vol_data.json`;
  const k3s = await fakeKubelet(t, [], { name: 'k3s-server' });
  t.match(await node.sweep(), { status: 1, doubt: /another cluster/ });
  node.pod('live');
  t.match((await node.sweep()).repairs, [{ spared: [/still tracks/] }]);
  t.ok(existsSync(record));
  const { doubt } = await node.command('doctor', ['--json'], []);
  t.match(doubt, /give --kubeconfig or --pods/, "the node's credentials are not used on a guess");
  await k3s.stop();
  await node.sweep();
  t.notOk(existsSync(record));
});

t.test('one that has no way to the root does not count', async (t) => {
  await fakeKubelet(t, [], { name: 'k3s-agent', wrapper: ['unshare', '--mount'] });
  t.same(await kubeletsOf(kubeletTree(t)), []);
});

t.test('MicroK8s keeps its flags in a file', async (t) => {
  const node = kubeletTree(t);
  const lines = ['--kubeconfig=${DATA}/k.config', '--root-dir "$DATA/kubelet"', '# --root-dir=/'];
  const flag = `--kubelet-args-file=${put(`${node.base}/args`, lines.join('\n'))}`;
  const wrapper = ['env', `DATA=${node.base}`];
  const { pid } = await fakeKubelet(t, [flag], { name: 'kubelite', wrapper });
  const kubeconfig = `${node.base}/k.config`;
  t.match(await kubeletsOf(node), [{ pid, root: node.root, kubeconfig, isCertain: true }]);
  put(`${node.base}/args`, '--root-dir=/');
  t.match(await kubeletsOf(node), [{ pid, isCertain: false }], 'the file may change under it');
});

t.test('a relative root counts, even once it leads nowhere', async (t) => {
  const node = kubeletTree(t);
  mkdirSync(`${node.base}/start`);
  const wrapper = ['env', '-C', `${node.base}/start`];
  const { pid } = await fakeKubelet(t, ['--root-dir=../kubelet'], { wrapper });
  t.match(await kubeletsOf(node), [{ pid, isCertain: true }]);
  rmdirSync(`${node.base}/start`);
  t.match(await kubeletsOf(node), [{ pid, isCertain: false }]);
});

t.test("a kubelet that can't be read counts", needsRoot('another user'), async (t) => {
  const node = kubeletTree(t);
  node.pod('live');
  node.pod('terminating').csi();
  const asOther = ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'];
  const flags = ['--root-dir', node.root, '--kubeconfig=/theirs'];
  await fakeKubelet(t, flags, { wrapper: asOther });
  const [{ kubeconfig }] = await kubeletsOf(node);
  t.equal(kubeconfig, undefined, "another user's kubeconfig is not used");

  const args = ['doctor', '--json', '--kubelet-root', node.root, '--pods', node.listFile()];
  const wrapper = ['setpriv', '--bounding-set=-sys_ptrace'];
  const { findings } = await cli(t, args, { wrapper });
  t.match(findings, [{ kind: 'TeardownPending', next: /disk.example.com is running/ }]);
});

t.test('static pods are found through drop-in configuration, as on RKE2', asRoot, async (t) => {
  const node = kubeletTree(t);
  const pod = node.pod('orphaned');
  const secret = pod.secret();
  put(`${node.base}/static/pod.yaml`, `metadata:\n  uid: ${pod.uid}\n`);
  put(`${node.base}/conf.d/00-defaults.conf`, `staticPodPath: ${node.base}/static\n`);
  await node.kubelet(`--config-dir=${node.base}/conf.d`);
  t.equal((await node.sweep()).status, 0);
  t.ok(isMounted(secret));
  await node.kubelet('--version');
  t.equal((await node.sweep()).status, 0);
  t.ok(isMounted(secret), 'a newer kubelet process does not hide them');
});

t.test("a quota covers the DaemonSet's priority, as GKE requires", async (t) => {
  const read = (name) =>
    parse(readFileSync(`${import.meta.dirname}/../../deploy/kubernetes/${name}`, 'utf8'));
  const { metadata, spec } = read('daemonset.yaml');
  const values = [spec.template.spec.priorityClassName];
  t.ok(read('kustomization.yaml').resources.includes('quota.yaml'));
  t.has(read('quota.yaml'), {
    kind: 'ResourceQuota',
    metadata: { namespace: metadata.namespace },
    spec: { scopeSelector: { matchExpressions: [{ scopeName: 'PriorityClass', values }] } },
  });
});
