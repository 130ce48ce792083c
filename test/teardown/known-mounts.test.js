// Our own mounts go with no look at the mount table. Whatever else is there, the kernel must refuse.
import fs from 'node:fs';
import t from 'tap';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { againWithout } from '../mount/helpers.js';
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
