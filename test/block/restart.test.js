// What a new manager makes of the devices that an earlier one left.
import * as fs from 'node:fs';
import t from 'tap';
import { cleanUp, disk, isMounted, mountsUnder, run, scratch, umount } from '../support/index.js';
import { PATIENCE } from '../support/manager.js';
import { claim, image, LOOPS, loopsOf, node, user } from './helpers.js';

async function leftBehind(t, { path = image(t), root } = {}) {
  const objects = [...claim('a', { local: { path } }), user('p')];
  const first = await node(t, root);
  const { data, pod } = await first.up(...objects);
  fs.writeFileSync(`${data}/file`, 'kept');
  await first.manager.close();
  const staging = first.stagingOf('pv-a');
  return {
    path,
    objects,
    data,
    pod,
    staging,
    root: first.root,
    restart: () => node(t, first.root),
  };
}

t.test('adopts the mounts as they are', LOOPS, async (t) => {
  const { path, objects, root, restart } = await leftBehind(t);
  const before = mountsUnder(root);
  const n = await restart();
  t.match(n.deviceOf('pv-a'), { phase: 'recovered', pods: [String] });
  await n.manager.replaceAll(objects);
  await n.manager.settled(PATIENCE);
  t.same(mountsUnder(root), before);
  await n.down('p');
  await n.released('pv-a');
  t.same(loopsOf(path), []);
});

t.test('does not unstage under a pod that is kept', LOOPS, async (t) => {
  const { staging, restart } = await leftBehind(t);
  const n = await restart();
  await n.manager.replaceAll([], { keep: () => true });
  await n.manager.settled(PATIENCE);
  t.ok(isMounted(staging));
  await n.down('p');
  t.ok(await n.released('pv-a'));
});

for (const hasRecords of [true, false]) {
  t.test(
    `unstages a disk with no pod directory, ${hasRecords ? 'with' : 'without'} records`,
    LOOPS,
    async (t) => {
      const { data, pod, root, staging, restart } = await leftBehind(t, { path: disk(t).device });
      umount(data);
      fs.rmSync(pod, { recursive: true });
      if (!hasRecords) fs.rmSync(`${root}/devices`, { recursive: true });
      const n = await restart();
      await n.manager.apply([]);
      t.ok(isMounted(staging), 'not before desired state is complete');
      await n.manager.replaceAll([]);
      await n.released('pv-a');
      t.same(mountsUnder(root), []);
    },
  );
}

t.test(
  'after a reboot it stages again, and quarantines what was written meanwhile',
  LOOPS,
  async (t) => {
    const { objects, data, staging, restart } = await leftBehind(t);
    for (const path of [data, staging]) umount(path);
    fs.writeFileSync(`${staging}/stray`, 'lost');
    const n = await restart();
    await n.up(...objects);
    t.same(fs.readdirSync(data).toSorted(), ['file', 'lost+found']);
    await n.down('p');
    await n.released('pv-a');
    const [entry] = fs.readdirSync(`${n.root}/quarantine`);
    t.equal(fs.readFileSync(`${n.root}/quarantine/${entry}/files/stray`, 'utf8'), 'lost');
  },
);

t.test("leaves alone a loop device that has had our image's number since", LOOPS, async (t) => {
  const { data, staging, root, restart } = await leftBehind(t);
  for (const path of [data, staging]) umount(path);
  const other = disk(t);
  // Before Linux 5.15 nothing but the label tells the two apart, so make all else match.
  const [name] = fs.readdirSync(`${root}/devices/held`);
  const record = JSON.parse(fs.readFileSync(`${root}/devices/held/${name}`, 'utf8'));
  const sysfs = other.device.replace('/dev', '/sys/block');
  const attribute = (file) => fs.readFileSync(`${sysfs}/${file}`, 'utf8').trim();
  Object.assign(record.devices[0], {
    path: other.device,
    minor: Number(attribute('dev').split(':')[1]),
    sequence: fs.existsSync(`${sysfs}/diskseq`) ? attribute('diskseq') : '',
  });
  fs.writeFileSync(`${root}/devices/held/${name}`, JSON.stringify(record));
  const n = await restart();
  await n.manager.replaceAll([]);
  await n.released('pv-a');
  t.same(loopsOf(other.image), [other.device]);
});

t.test('never binds another disk that is at the staging path', LOOPS, async (t) => {
  const { objects, data, staging, restart } = await leftBehind(t);
  for (const path of [data, staging]) umount(path);
  disk(t, { at: staging });
  const n = await restart();
  await n.up(...objects);
  t.equal(fs.readFileSync(`${data}/file`, 'utf8'), 'kept');
  t.equal(mountsUnder(staging).length, 1);
  t.equal(n.count('Restaged'), 1);
});

t.test('unstages an xfs that has shut down', LOOPS, async (t) => {
  const path = image(t, { sizeMiB: 320 });
  const n = await node(t);
  const { data } = await n.up(claim('a', { local: { path, fsType: 'xfs' } }), user('p'));
  run('xfs_io', ['-x', '-c', 'shutdown', data]);
  await n.down('p');
  await n.released('pv-a');
  t.same(loopsOf(path), []);
});

t.test('releases an image whose own disk has failed', LOOPS, async (t) => {
  const host = disk(t, { type: 'xfs', at: scratch(t) });
  const path = `${host.path}/raw.img`;
  fs.writeFileSync(path, Buffer.alloc(2 ** 20));
  const n = await node(t);
  await n.up(claim('a', { local: { path }, volumeMode: 'Block' }), user('p'));
  const { devicePath } = n.deviceOf('pv-a');
  const isAttached = () => run('losetup', ['--list', '--output=BACK-FILE']).includes(path);
  cleanUp(t, () => isAttached() && run('losetup', ['--detach', devicePath]));
  t.ok(isAttached());
  run('xfs_io', ['-x', '-c', 'shutdown', host.path]);
  await n.down('p');
  await n.released('pv-a');
  t.notOk(isAttached());
});

t.test(
  'a mount and its propagated copy both go when the root is a shared bind',
  LOOPS,
  async (t) => {
    const dir = `${scratch(t, { shared: true })}/root`;
    fs.mkdirSync(dir);
    run('mount', ['--no-mtab', '--bind', dir, dir]);
    const { path, restart } = await leftBehind(t, { root: dir });
    const n = await restart();
    await n.manager.replaceAll([]);
    await n.released('pv-a');
    t.equal(mountsUnder(dir).length, 1);
    t.same(loopsOf(path), []);
  },
);
