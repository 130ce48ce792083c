// volumeMode: Block.
import * as fs from 'node:fs';
import t from 'tap';
import {
  cleanUp,
  disk,
  holdOpenFile,
  mountsUnder,
  run,
  scratch,
  umount,
} from '../support/index.js';
import { PATIENCE, pod, volumes } from '../support/manager.js';
import {
  checksum,
  claim,
  detachAll,
  image,
  LOOPS,
  loopsOf,
  node,
  poke,
  reader,
  user,
} from './helpers.js';

const raw = (path, name = 'a') => claim(name, { local: { path }, volumeMode: 'Block' });

t.test('gives a container the device, unformatted, across a restart', LOOPS, async (t) => {
  const path = image(t);
  const blank = checksum(path);
  const containers = [{ name: 'c', volumeDevices: [{ name: 'data', devicePath: '/dev/xvda' }] }];
  const objects = [...raw(path), pod('p', [volumes.claim('a')], { containers })];
  const first = await node(t);
  const { data, pod: directory } = await first.up(...objects);
  t.equal(data, `${directory}/volumeDevices/kubernetes.io~local-volume/pv-a`);
  t.same(first.statusOf('p').containers[0].devices, [{ path: '/dev/xvda', source: data }]);
  t.equal(fs.statSync(data).rdev, fs.statSync(loopsOf(path)[0]).rdev);
  t.equal(checksum(path), blank);
  await first.manager.close();

  const before = mountsUnder(first.root);
  const n = await node(t, first.root);
  await n.up(...objects);
  t.same(mountsUnder(n.root), before);
  poke(data, 0, 'raw');
  await n.down('p');
  await n.released('pv-a');
  t.same([loopsOf(path), mountsUnder(n.root), n.warnings()], [[], [], []]);
  t.equal(fs.readFileSync(path).toString('latin1', 0, 3), 'raw');
});

t.test("an orphan's loop device is found and detached", LOOPS, async (t) => {
  const path = image(t);
  const first = await node(t);
  await first.up(raw(path), reader('p'));
  await first.manager.close();
  const n = await node(t, first.root);
  await n.manager.replaceAll([]);
  await n.manager.settled(PATIENCE);
  t.same([loopsOf(path), mountsUnder(n.root)], [[], []]);
});

t.test(
  'a kept pod keeps its loop device, though the staging has been unmounted',
  LOOPS,
  async (t) => {
    const path = image(t);
    const first = await node(t);
    await first.up(raw(path), user('p'));
    await first.manager.close();
    umount(mountsUnder(`${first.root}/plugins`)[0].target);
    const n = await node(t, first.root);
    await n.manager.replaceAll([], { keep: () => true });
    await n.manager.settled(PATIENCE);
    t.equal(loopsOf(path).length, 1);
    await n.down('p');
    await n.released('pv-a');
    t.same(loopsOf(path), []);
  },
);

t.test('a reader cannot write, though a writer beside it can', LOOPS, async (t) => {
  const { device } = disk(t, { type: 'blank' });
  cleanUp(t, () => detachAll(device));
  const n = await node(t);
  const p = await n.up(raw(device), reader('p'));
  poke((await n.up(user('q'))).data, 0, 'raw');
  t.throws(() => poke(p.data, 0, 'bad'), { code: /EPERM|EROFS|EACCES/ });
  t.equal(run('head', ['-c3', p.data]), 'raw');
  await Promise.all([n.down('p'), n.down('q')]);
  await n.released('pv-a');
  t.same(loopsOf(device), []);
});

for (const kind of ['device', 'image']) {
  t.test(
    `the ${kind} is not released while a container has its own node open`,
    LOOPS,
    async (t) => {
      const path = kind === 'image' ? image(t) : disk(t, { type: 'blank' }).device;
      const n = await node(t);
      await n.up(raw(path), user('p'));
      const own = `${scratch(t)}/xvda`;
      run('cp', ['-a', n.deviceOf('pv-a').devicePath, own]);
      const holder = await holdOpenFile(t, own);
      await n.down('p');
      t.match((await n.deviceWith('pv-a', 'DeviceBusy')).holders, [{ pid: holder.pid }]);
      t.equal(n.count('Released'), 0);
      await holder.release();
      await n.released('pv-a');
    },
  );
}

t.test('a device that one volume has raw is not mounted for another', LOOPS, async (t) => {
  const { device, image: path } = disk(t);
  const before = checksum(path);
  const first = await node(t);
  await first.up(raw(device), user('p'));
  await first.manager.close();
  const n = await node(t, first.root);
  await n.manager.apply([...claim('b', { local: { path: device } }), user('q', 'b')]);
  t.match((await n.volumeWith('q', 'DeviceBusy')).message, /in use as the volume pv-a/);
  t.equal(checksum(path), before);
  await n.down('p');
  await n.ready('q');
});

t.test('a claim for a raw device does not format the volume that it names', LOOPS, async (t) => {
  const path = image(t, { sizeMiB: 8 });
  const before = checksum(path);
  const [volume] = claim('a', { local: { path } });
  const [, rawClaim] = raw(path);
  const n = await node(t);
  await t.rejects(n.up(volume, rawClaim, user('p')), /has the volumeMode Block/);
  t.equal(checksum(path), before);
});
