// Our own mounts go with no look at the mount table. Whatever else is there, the kernel must refuse.
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { mount, unmount } from 'mountwarden';
import { SourceQueue } from '../../dist/core/volume/source-queue.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { againWithout, directory } from '../mount/helpers.js';
import {
  bind,
  eventually,
  holdInContainer,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  scratch,
  snapshot,
  umount,
} from '../support/index.js';
import { configMap, localClaim, openManager, pod, secret, volumes } from '../support/manager.js';

const SECRET = secret('s', { key: 'value' });
const { index } = MountNamespace.own;

t.test('a pod comes and goes, and the table is not read', async (t) => {
  const dir = scratch(t);
  const planted = plantCanary(`${dir}/data/sub`);
  const node = await openManager(t, `${dir}/root`);
  const volumeMounts = [
    { name: 'secret', mountPath: '/key', subPath: 'key' },
    { name: 'data', mountPath: '/data', subPath: 'sub' },
  ];
  // A slow machine makes calls look hung, and the search for their server does read the table.
  t.capture(SourceQueue.prototype, 'run', (_path, { signal }, call) => call({ signal }));
  const before = index.lastSeen;
  const paths = await node.up(
    SECRET,
    configMap('c', { key: 'value' }),
    localClaim('data', `${dir}/data`),
    pod(
      'p',
      [
        volumes.secret('s'),
        volumes.configMap('c'),
        volumes.memory(),
        volumes.disk(),
        volumes.claim('data'),
        { name: 'host', hostPath: { path: dir } },
      ],
      { containers: [{ name: 'c', volumeMounts }] },
    ),
  );
  const container = await holdInContainer(t, paths.secret);
  plantCanary(paths.memory);
  await node.down('p');
  t.equal(index.lastSeen, before, 'each read would have made a new one');
  t.same([mountsUnder(dir), fs.readdirSync(`${dir}/root/pods`)], [[], []]);
  t.same(fs.readdirSync(container.view), []);
  t.strictSame(snapshot(`${dir}/data/sub`), planted);
  t.same(node.warnings(), []);
});

/** With no turn of the event loop between, so that no watch can tell the manager first. */
function replace(path, witness) {
  umount(path);
  const planted = plantCanary(mountTmpfs(path));
  bind(path, witness);
  return planted;
}

t.test("a tmpfs that has inherited a secret's mount id and device is not wiped", async (t) => {
  const dir = scratch(t);
  const node = await openManager(t, `${dir}/root`);
  const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
  const planted = replace(paths.secret, `${dir}/witness`);
  await node.down('p');
  t.strictSame(snapshot(`${dir}/witness`), planted);
});

t.test('nor does a recheck adopt a mount that has inherited the id', async (t) => {
  const dir = scratch(t);
  const planted = plantCanary(`${dir}/foreign`);
  const node = await openManager(t, `${dir}/root`);
  const volumeMounts = [{ name: 'secret', mountPath: '/key', subPath: 'key' }];
  const containers = [{ name: 'c', volumeMounts }];
  const paths = await node.up(SECRET, pod('p', [volumes.secret('s')], { containers }));
  umount(paths.secret);
  bind(`${dir}/foreign`, paths.secret);
  await node.ready('p');
  t.equal(fs.readFileSync(`${paths.secret}/key`, 'utf8'), 'value');
  await node.down('p');
  t.strictSame(snapshot(`${dir}/foreign`), planted);
});

t.test("what is on top of a plugin's own bind is not taken for ours", async (t) => {
  const dir = scratch(t, { shared: true });
  fs.mkdirSync(`${dir}/source`);
  let planted;
  const plugin = {
    name: 'example.com/peer',
    contents: 'kept',
    resolve: () => ({}),
    async setUp(_spec, { path }) {
      bind(`${dir}/source`, path);
      planted = plantCanary(mountTmpfs(`${dir}/source`));
      return { path };
    },
  };
  const node = await openManager(t, `${dir}/root`, { plugins: [plugin] });
  await node.up(pod('p', [volumes.csi(plugin.name)]));
  await node.startDeleting('p');
  await eventually(() => node.statusOf('p').volumes[0].reason === 'WouldPropagate');
  t.strictSame(snapshot(`${dir}/source`), planted);
});

t.test('a loss is noticed among the mounts of others, however soon it comes', async (t) => {
  const dir = scratch(t);
  const node = await openManager(t, `${dir}/root`);
  const noise = { source: 'noise', type: 'tmpfs', target: directory(`${dir}/noise`) };
  let isNoisy = true;
  const noisy = (async () => {
    while (isNoisy) await mount(noise).then(() => sleep(2).then(() => unmount(noise.target)));
  })();
  for (let i = 0; i < 20; i++) {
    await node.up(pod(`stays-${i}`, [volumes.memory()]));
    await sleep(10 + (i % 10));
    const { memory } = await node.up(pod(`lost-${i}`, [volumes.memory()]));
    await sleep(5 + (i % 4));
    await unmount(memory, { detach: true });
  }
  isNoisy = false;
  await noisy;
  const failed = () => node.manager.status().pods.filter(({ phase }) => phase === 'failed');
  await t.resolves(eventually(() => failed().length === 20));
});

t.test('such a replacement is noticed, and undone', async (t) => {
  const dir = scratch(t);
  const node = await openManager(t, `${dir}/root`);
  const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
  const planted = replace(paths.secret, `${dir}/witness`);
  await eventually(() => fs.existsSync(`${paths.secret}/key`));
  t.match(node.warnings(), [{ reason: 'Unmounted' }]);
  t.strictSame(snapshot(`${dir}/witness`), planted);
});

t.test('a mount that is only covered is not lost', async (t) => {
  const node = await openManager(t, scratch(t));
  const paths = await node.up(pod('p', [volumes.memory('covered'), volumes.memory('lost')]));
  mountTmpfs(paths.covered);
  umount(paths.lost);
  await eventually(() => node.statusOf('p').phase === 'failed');
  t.same(
    node.statusOf('p').volumes.map(({ phase }) => phase),
    ['ready', 'failed'],
  );
  umount(paths.covered);
  umount(paths.covered);
  await eventually(() => node.statusOf('p').volumes[0].reason === 'VolumeLost');
});

t.test('a loss is still told after the table could not be read', async (t) => {
  const node = await openManager(t, scratch(t));
  const paths = await node.up(pod('p', [volumes.memory()]));
  index.current = () => Promise.reject(new Error('no descriptor is free'));
  umount(paths.memory);
  await eventually(() => node.warnings().length > 0).finally(() => delete index.current);
  t.match(node.warnings()[0], { reason: 'FailedWatch', message: /no descriptor/ });
  await eventually(() => node.statusOf('p').volumes[0].reason === 'VolumeLost');
});

t.test('files that come into an empty disk emptyDir make a bind of it count', async (t) => {
  const dir = scratch(t);
  const node = await openManager(t, `${dir}/root`);
  const paths = await node.up(pod('p', [volumes.disk()]));
  const planted = plantCanary(bind(paths.disk, `${dir}/bound`));
  await node.startDeleting('p');
  await eventually(() => node.statusOf('p').volumes[0].reason === 'InUse');
  t.strictSame(snapshot(`${dir}/bound`), planted);
});

t.test('an empty disk emptyDir still waits for a container', async (t) => {
  const node = await openManager(t, scratch(t));
  const paths = await node.up(pod('p', [volumes.disk()]));
  const container = await holdInContainer(t, paths.disk);
  await node.startDeleting('p');
  await eventually(() => node.statusOf('p').volumes[0].reason === 'InUse');
  t.doesNotThrow(() => plantCanary(container.view));
});

againWithout(t, import.meta.filename, ['fanotify,statmount']);
