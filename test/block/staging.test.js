// The life of a device: staged once, bound into each pod, and released after the last.
import * as fs from 'node:fs';
import t from 'tap';
import {
  disk,
  eventually,
  holdCwd,
  holdNamespaceCopy,
  holdOpenFile,
  isMounted,
  mountsUnder,
  run,
  scratch,
  umount,
} from '../support/index.js';
import { PATIENCE, pod, volumes } from '../support/manager.js';
import { checksum, claim, image, LOOPS, loopsOf, node, reader, user } from './helpers.js';

const read = (path) => fs.readFileSync(path, 'utf8');

t.test('two pods share one staging, which goes after the last', LOOPS, async (t) => {
  const { device } = disk(t);
  const n = await node(t);
  const objects = claim('a', { local: { path: device }, mountOptions: ['noexec', 'commit=7'] });
  const [p, q] = await Promise.all([n.up(objects, user('p')), n.up(user('q'))]);
  const staging = n.stagingOf('pv-a');
  t.match(mountsUnder(staging), [{ source: device, superOptions: /commit=7/ }]);
  t.match(mountsUnder(p.data), [{ source: device, options: /noexec/ }]);
  t.match(n.deviceOf('pv-a'), { phase: 'staged', path: staging, devicePath: device });
  fs.writeFileSync(`${p.data}/file`, 'shared');

  await n.down('p');
  await n.manager.settled(PATIENCE);
  t.equal(read(`${q.data}/file`), 'shared');
  t.equal(mountsUnder(n.root).length, 2);
  await n.down('q');
  await n.released('pv-a');
  t.same(mountsUnder(n.root), []);
  t.notOk(fs.existsSync(staging));
  t.equal(n.count('Released'), 1);
  t.same(n.warnings(), []);
});

t.test('fsGroup and subPaths work on a disk', LOOPS, async (t) => {
  const n = await node(t);
  const containers = [
    { name: 'c', volumeMounts: [{ name: 'data', mountPath: '/d', subPath: 'sub' }] },
  ];
  const spec = { containers, securityContext: { fsGroup: 1234 } };
  const { data } = await n.up(
    claim('a', { local: { path: image(t) } }),
    pod('p', [volumes.claim('a')], spec),
  );
  t.equal(fs.statSync(data).gid, 1234);
  fs.writeFileSync(`${n.statusOf('p').containers[0].mounts[0].source}/file`, 'x');
  t.equal(read(`${data}/sub/file`), 'x');
  await n.down('p');
  await n.released('pv-a');
});

t.test('a reader changes nothing, and a writer can join it', LOOPS, async (t) => {
  const path = image(t, { type: 'ext4' });
  const before = checksum(path);
  const n = await node(t);
  const p = await n.up(claim('a', { local: { path } }), reader('p'));
  t.throws(() => fs.writeFileSync(`${p.data}/file`, ''), { code: 'EROFS' });
  run('sync', ['--file-system', p.data]);
  t.equal(checksum(path), before);

  fs.writeFileSync(`${(await n.up(user('q'))).data}/file`, 'written');
  t.equal(read(`${p.data}/file`), 'written');
  t.throws(() => fs.writeFileSync(`${p.data}/file`, ''), { code: 'EROFS' });
});

t.test('a busy bind is never detached lazily, and nothing is deleted', LOOPS, async (t) => {
  const n = await node(t, undefined, { detachAfterMs: 0 });
  const { data } = await n.up(claim('a', { local: { path: image(t) } }), user('p'));
  fs.writeFileSync(`${data}/file`, 'kept');
  const holder = await holdCwd(t, data);
  await n.startDeleting('p');
  await eventually(() => n.statusOf('p').volumes[0].attempts >= 2, PATIENCE);
  t.match(n.statusOf('p').volumes[0], { reason: 'Busy', holders: [{ pid: holder.pid }] });
  t.equal(read(`${data}/file`), 'kept');
  t.equal(n.deviceOf('pv-a').phase, 'staged');
  await holder.release();
  t.ok(await n.released('pv-a'));
});

const HOLDS = {
  'a lazy unmount': async (t, data) => {
    const holder = await holdOpenFile(t, `${data}/file`, { write: true });
    umount(data, { lazy: true });
    return holder;
  },
  'a copy in another namespace': (t) => holdNamespaceCopy(t),
};

for (const [what, hold] of Object.entries(HOLDS)) {
  for (const kind of ['device', 'image']) {
    t.test(`after ${what}, the ${kind} is not released until it is free`, LOOPS, async (t) => {
      const path = kind === 'image' ? image(t) : disk(t).device;
      const first = await node(t);
      const { data } = await first.up(claim('a', { local: { path } }), user('p'));
      await first.manager.close();
      const holder = await hold(t, data);

      const second = await node(t, first.root);
      await second.manager.replaceAll([]);
      const device = await second.deviceWith('pv-a', 'DeviceBusy');
      t.match(device, { phase: 'releasing', holders: [{ pid: holder.pid }] });
      t.notOk(isMounted(second.stagingOf('pv-a')));
      t.equal(second.count('Released'), 0);
      await second.manager.close();

      const n = await node(t, first.root);
      await n.manager.replaceAll([]);
      t.ok(await n.deviceWith('pv-a', 'DeviceBusy'), 'with no mount left, a restart still knows');
      await holder.release();
      await n.released('pv-a');
      if (kind === 'image') t.same(loopsOf(path), []);
    });
  }
}

t.test(
  'a device that is mounted elsewhere is neither used nor called released',
  LOOPS,
  async (t) => {
    const { device, path } = disk(t, { at: scratch(t) });
    const n = await node(t);
    await n.manager.apply([...claim('a', { local: { path: device } }), user('p')]);
    t.match((await n.volumeWith('p', 'DeviceBusy')).message, `mounted at ${path}`);
    await n.down('p');
    await n.manager.settled(PATIENCE);
    t.same(n.manager.status().devices, []);
    t.equal(n.count('Released'), 0);
  },
);

t.test('an image gets one loop device, whoever asks', LOOPS, async (t) => {
  const path = image(t, { type: 'ext4' });
  const alias = `${path}.link`;
  fs.linkSync(path, alias);
  const foreign = run('losetup', ['--find', '--show', path]).trim();
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path } }), user('p')]);
  t.match((await n.volumeWith('p', 'ImageInUse')).message, foreign);
  run('losetup', ['--detach', foreign]);
  await n.ready('p');

  await n.manager.apply([...claim('b', { local: { path: alias } }), user('q', 'b')]);
  await n.volumeWith('q', 'ImageInUse');
  t.equal(loopsOf(path).length, 1);
  await n.down('p');
  await n.ready('q');
});

t.test('a volume whose path changes gets the other disk', LOOPS, async (t) => {
  const [one, two] = [image(t), image(t)];
  const n = await node(t);
  const { data } = await n.up(claim('a', { local: { path: one } }), user('p'));
  await n.manager.apply(claim('a', { local: { path: two } }));
  await n.manager.settled(PATIENCE);
  t.same(loopsOf(one), []);
  t.same(
    mountsUnder(data).map(({ source }) => source),
    loopsOf(two),
  );
});

t.test('a lost staging is reported, and comes back with the next apply', LOOPS, async (t) => {
  const n = await node(t);
  const { data } = await n.up(claim('a', { local: { path: image(t) } }), user('p'));
  fs.writeFileSync(`${data}/file`, 'kept');
  umount(n.stagingOf('pv-a'));
  t.equal((await n.volumeWith('p', 'VolumeLost')).phase, 'failed');
  t.notOk(isMounted(n.stagingOf('pv-a')));
  await n.up(user('p'));
  t.equal(read(`${n.stagingOf('pv-a')}/file`), 'kept');
  t.equal(mountsUnder(n.root).length, 2);
});

/** An embedder's plugin, which calls `beforeBind` between staging and binding. */
const embedded = (device, beforeBind = () => undefined) => ({
  name: 'disk.example.com',
  contents: 'kept',
  resolve: () => ({}),
  device: () => device,
  async setUp(_spec, context) {
    beforeBind();
    await context.bindDevice();
    return { path: context.path };
  },
});
const embeddedUser = pod('p', [volumes.csi('disk.example.com', 'data')]);

t.test("an embedder's device is awaited, and an empty staging is never bound", LOOPS, async (t) => {
  const root = `${scratch(t)}/root`;
  const staging = `${root}/plugins/disk.example.com/mounts/one`;
  const { device } = disk(t);
  let isAttached = false;
  let isSabotaged = true;
  const plugin = embedded(
    { id: 'one', find: () => (isAttached ? device : undefined) },
    () => isSabotaged && umount(staging),
  );
  const n = await node(t, root, { plugins: [plugin] });
  await n.manager.apply(embeddedUser);
  await n.volumeWith('p', 'DeviceNotFound');
  isAttached = true;
  const volume = await n.volumeWith('p', 'DeviceNotStaged');
  t.notOk(isMounted(volume.path));
  isSabotaged = false;
  t.match(mountsUnder((await n.ready('p')).data), [{ source: device }]);
  await n.down('p');
  await n.released('one');
});

t.test('a device id cannot lead out of the staging directory', async (t) => {
  const plugin = embedded({ id: '../../../..', find: () => '/dev/null' });
  const n = await node(t, undefined, { plugins: [plugin] });
  await n.manager.apply(embeddedUser);
  t.equal((await n.volumeWith('p', 'InvalidPlugin')).phase, 'failed');
  await n.down('p');
  await n.manager.settled(PATIENCE);
});

t.test('it works in another mount namespace, with the tools in ours', LOOPS, async (t) => {
  const dir = scratch(t);
  const path = image(t);
  const host = await holdNamespaceCopy(t);
  const n = await node(t, `${dir}/root`, { mountNamespace: host.namespace });
  const { data } = await n.up(claim('a', { local: { path } }), user('p'));
  t.match(mountsUnder(data, { pid: host.pid }), [{ type: 'ext4', source: loopsOf(path)[0] }]);
  t.same(mountsUnder(dir), []);
  await n.down('p');
  await n.released('pv-a');
  t.same(loopsOf(path), []);
});
