// Fields of a pod that decide what its volumes hold.
import { closeSync, mkdirSync, openSync } from 'node:fs';
import t from 'tap';
import { mountsUnder, run } from '../support/index.js';
import {
  claimed,
  configMap,
  mounting,
  pod,
  read,
  startNode,
  usingClaim,
  withMetadata,
} from '../support/volumes.js';

const limited = (name, memory, more) => ({ name, resources: { limits: { memory } }, ...more });
const sidecar = (name, memory) => limited(name, memory, { restartPolicy: 'Always' });

t.test("a Memory emptyDir has the size of the pod's cgroup", async (t) => {
  const node = await startNode(t);
  const containers = [limited('c', '8Mi')];
  const cases = [
    [12, { containers, initContainers: [sidecar('s', '4Mi')] }],
    [20, { containers, initContainers: [sidecar('s', '4Mi'), limited('i', '16Mi')] }],
    [16, { containers, initContainers: [limited('i', '16Mi'), sidecar('s', '4Mi')] }],
    [9, { containers, overhead: { memory: '1Mi' } }],
    [33, { containers, resources: { limits: { memory: '32Mi' } }, overhead: { memory: '1Mi' } }],
    [32, { containers: [{ name: 'c' }], resources: { limits: { memory: '32Mi' } } }],
    [8, { containers, resources: { limits: { cpu: 1 } } }],
    [64, { containers, initContainers: [sidecar('s')], overhead: { memory: '1Mi' } }],
    [8, { containers, resources: { limits: { memory: '1GB' } }, overhead: 1, resource: {} }],
  ];
  const volumes = [{ name: 'v', emptyDir: { medium: 'Memory', sizeLimit: '64Mi' } }];
  for (const [at, [mebibytes, spec]] of cases.entries()) {
    const { path } = await node.up([pod(`p${at}`, volumes, spec)]);
    const size = mountsUnder(path)[0].superOptions.find((each) => each.startsWith('size='));
    t.equal(size, `size=${mebibytes * 1024}k`, JSON.stringify(spec));
  }
});

t.test("in the downward API a container with no limit has its pod's", async (t) => {
  const node = await startNode(t);
  const items = ['a/memory', 'b/memory', 'b/cpu'].map((path) => {
    const [containerName, resource] = path.split('/');
    return { path, resourceFieldRef: { containerName, resource: `limits.${resource}` } };
  });
  const { path } = await node.up([
    pod('p', [{ name: 'v', downwardAPI: { items } }], {
      containers: [limited('a', 1000), { name: 'b' }],
      resources: { limits: { memory: 5000, cpu: 777 } },
    }),
  ]);
  t.same(
    items.map((item) => read(`${path}/${item.path}`)),
    ['1000', '5000', '777'],
  );
});

const settings = configMap('m', { a: 'first', b: 'second' });
const withItems = (name, items, spec) =>
  pod(name, [{ name: 'v', configMap: { name: 'm', items } }], spec);

t.test('of two items with one path the later counts', async (t) => {
  const node = await startNode(t);
  const items = [
    { key: 'a', path: 'file' },
    { key: 'b', path: './file' },
  ];
  t.equal(read(`${(await node.up([settings, withItems('p', items)])).path}/file`), 'second');
});

t.test('the longest paths work, and a longer item fails at once', async (t) => {
  const node = await startNode(t);
  const pathOf = (bytes) => `${'d'.repeat(199)}/`.repeat(20).padEnd(bytes, 'f');
  const longest = pathOf(4062);
  const { path } = await node.up([settings, withItems('item', [{ key: 'a', path: longest }])]);
  const content = () => run('cat', [longest], { cwd: path });
  t.equal(content(), 'first');
  await node.change([configMap('m', { a: 'new' })]);
  t.equal(content(), 'new');

  await node.manager.apply(withItems('over', [{ key: 'a', path: pathOf(4063) }]));
  t.match(await node.stuck('over', 'InvalidFile'), { phase: 'failed', message: '4062 bytes' });

  const sub = [pod('sub', [{ name: 'v' }], mounting({ subPath: pathOf(4095) }))];
  const [bound] = (await node.up(sub)).sources;
  const held = openSync(bound);
  const before = mountsUnder(bound);
  await node.restart();
  await node.up(sub);
  t.same(mountsUnder(bound), before, 'the longest subPath is adopted');
  closeSync(held);
  await node.manager.apply(pod('long', [{ name: 'v' }], mounting({ subPath: pathOf(4096) })));
  t.match(await node.stuck('long', 'InvalidSubPath'), { phase: 'failed', message: '4095 bytes' });
  for (const name of ['item', 'over', 'sub']) await node.down(name);
});

t.test('what is asked in vain, or by a slip, gets one warning', async (t) => {
  const node = await startNode(t);
  const data = `${node.dir}/data`;
  mkdirSync(data);
  const onClaim = (name, spec, annotations) => {
    const [volume, claim] = claimed(name, data, spec);
    return [withMetadata(volume, { annotations }), claim, pod(name, [usingClaim(name)])];
  };
  const memory = (name, sizeLimit, spec) =>
    pod(name, [{ name: 'v', emptyDir: { medium: 'Memory', sizeLimit } }], spec);
  const file = { key: 'a', path: 'file' };
  const objects = [
    settings,
    withItems('twice', [file, file]),
    withItems('decimal', [{ ...file, mode: 400 }]),
    memory('tiny', '64m'),
    memory('unread', '1Mi', { overhead: { memory: '1GB' } }),
    ...onClaim('bind', { mountOptions: ['noexec,sync', 'password=hunter2'] }),
    ...onClaim('host', { local: null, hostPath: { path: data }, mountOptions: ['ro', 'noexec'] }),
    ...onClaim('group', {}, { 'pv.beta.kubernetes.io/gid': '5' }),
    ...onClaim('fine', { mountOptions: ['defaults', 'ro', 'noatime', 'strictatime'] }),
    withItems('plain', [{ ...file, mode: 0o400 }]),
  ];
  await node.change(objects);
  await node.change([configMap('m', { a: 'new' })]);
  const warnings = node.events.filter(({ reason }) => reason === 'DoubtfulManifest');
  t.same(warnings.map(({ message }) => message.replace('volume "v": ', '')).toSorted(), [
    "pv.beta.kubernetes.io/gid is ignored. Give the pod's processes that group, or use fsGroup",
    'the mode 400 is decimal, and means 0620. Is 0400 meant?',
    'the path "file" is used twice, and the later item counts',
    "the pod's spec.overhead is not valid, and is ignored",
    'the sizeLimit is less than one page. "m" means thousandths, and "Mi" mebibytes',
    "these mountOptions are ignored, since a bind can't have them: sync, password",
    'these mountOptions are ignored, since no filesystem is mounted for it: noexec',
  ]);
});
