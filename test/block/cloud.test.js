// EBS and Cinder, on loop devices that a made-up /sys/block presents as a cloud's disks.
import * as fs from 'node:fs';
import t from 'tap';
import { watchArrivals } from '../../dist/block/arrivals.js';
import {
  cleanUp,
  disk,
  eventually,
  isMounted,
  mountsUnder,
  run,
  scratch,
  umount,
} from '../support/index.js';
import { PATIENCE, pod } from '../support/manager.js';
import {
  checksum,
  claim,
  cloud,
  LOOPS,
  node,
  privateDev,
  user,
  writePartitionTable,
} from './helpers.js';

const ID = 'vol-0123456789abcdef0';
const SERIAL = { nvme: 'vol0123456789abcdef0' };
const OTHER_SERIAL = { nvme: 'vol0fedcba9876543210' };
const UUID = '11111111-2222-4333-8444-555555555555';

const ebs = (name, volumeID = ID, more = {}) =>
  pod(name, [{ name: 'data', awsElasticBlockStore: { volumeID, ...more } }]);
const cinder = (name) => pod(name, [{ name: 'data', cinder: { volumeID: UUID } }]);
const sourcesAt = (path) => mountsUnder(path).map(({ source }) => source);

t.test(
  'incident 2: a Cinder volume is unstaged though the root is behind a symlink',
  LOOPS,
  async (t) => {
    const { device } = disk(t);
    const dir = scratch(t);
    fs.mkdirSync(`${dir}/real`);
    fs.symlinkSync('real', `${dir}/link`);
    cloud(t).attach('vdb', device, { virtio: UUID });
    const first = await node(t, `${dir}/link/root`);
    await first.up(cinder('p'));
    t.same(sourcesAt(`${dir}/real/root/plugins/kubernetes.io/cinder/mounts/${UUID}`), [device]);
    await first.manager.close();

    const n = await node(t, first.root);
    await n.down('p');
    await n.released(UUID);
    t.same([mountsUnder(dir), n.warnings()], [[], []]);
  },
);

t.test(
  "incident 4: a replacement starts though the old pod's directory has gone",
  LOOPS,
  async (t) => {
    const { device } = disk(t, { type: 'blank' });
    cloud(t).attach('nvme1n1', device, SERIAL);
    const n = await node(t);
    const old = await n.up(ebs('old', `aws://us-east-1a/${ID}`));
    fs.writeFileSync(`${old.data}/file`, 'old data');
    umount(old.data);
    fs.rmSync(old.pod, { recursive: true });

    await n.manager.replaceAll([ebs('new')]);
    t.equal(fs.readFileSync(`${(await n.ready('new')).data}/file`, 'utf8'), 'old data');
    await n.gone('old');
    t.same(sourcesAt(n.root), [device, device]);
    t.same(n.warnings(), []);
  },
);

t.test('incident 4: a disk that is staged under its zone is the same device', LOOPS, async (t) => {
  const { device, mount } = disk(t);
  cloud(t).attach('nvme1n1', device, SERIAL);
  const first = await node(t);
  await first.manager.close();
  fs.writeFileSync(`${mount(first.stagingOf(`aws/us-east-1a/${ID}`, 'aws-ebs'))}/file`, 'old data');

  const n = await node(t, first.root);
  t.same(
    n.manager.status().devices.map(({ id }) => id),
    [ID],
  );
  t.equal(fs.readFileSync(`${(await n.up(ebs('p'))).data}/file`, 'utf8'), 'old data');
  await n.down('p');
  await n.released(ID);
  t.same(mountsUnder(n.root), []);
  t.same(fs.readdirSync(n.stagingOf('', 'aws-ebs')), []);
});

t.test('every spelling of an EBS volume is one device', LOOPS, async (t) => {
  const { device } = disk(t);
  cloud(t).attach('nvme1n1', device, SERIAL);
  const driver = 'ebs.csi.aws.com';
  const n = await node(t);
  await n.manager.apply([
    ...[ID, `aws:///${ID}`, `aws://eu-west-1b/${ID}`].map((id, index) =>
      ebs(`inline-${index}`, id),
    ),
    pod('csi', [{ name: 'data', csi: { driver, volumeAttributes: { volumeHandle: ID } } }]),
    ...claim('a', { awsElasticBlockStore: { volumeID: ID } }),
    ...claim('b', { csi: { driver, volumeHandle: ID } }),
    user('a', 'a'),
    user('b', 'b'),
  ]);
  await n.manager.settled(PATIENCE);
  t.same(
    n.manager.status().devices.map(({ id, pods }) => [id, pods.length]),
    [[ID, 6]],
  );
  t.same(sourcesAt(n.root), Array(7).fill(device));
});

for (const [what, serials] of Object.entries({
  'a whole SCSI serial': { scsi: UUID },
  'a SCSI serial of 20 characters': { scsi: UUID.slice(0, 20) },
  'a world-wide name': { wwid: `naa.${UUID.replaceAll('-', '')}` },
})) {
  t.test(`finds a Cinder volume by ${what}`, LOOPS, async (t) => {
    const [right, near] = [disk(t), disk(t)];
    const { attach } = cloud(t);
    attach('sda', near.device, { scsi: `${UUID.slice(0, -1)}6` });
    attach('sdb', right.device, serials);
    const n = await node(t);
    const csi = { driver: 'cinder.csi.openstack.org', volumeHandle: UUID.toUpperCase() };
    t.same(sourcesAt((await n.up(claim('a', { csi }), user('p'))).data), [right.device]);
  });
}

t.test('a pod waits for its disk, and refuses two that match', LOOPS, async (t) => {
  const [one, two] = [disk(t), disk(t)];
  const { attach, detach } = cloud(t);
  const n = await node(t);
  await n.manager.apply(cinder('p'));
  t.match(await n.volumeWith('p', 'DeviceNotFound'), { phase: 'pending', message: UUID });
  await n.down('p');

  const before = [one, two].map(({ image }) => checksum(image));
  attach('vdb', one.device, { virtio: UUID });
  attach('vdc', two.device, { virtio: UUID });
  await n.manager.apply(cinder('q'));
  t.match((await n.volumeWith('q', 'AmbiguousDevice')).message, /vdb and vdc/);
  t.same(
    [one, two].map(({ image }) => checksum(image)),
    before,
  );
  detach('vdb');
  t.same(sourcesAt((await n.ready('q')).data), [two.device]);
});

t.test("a stale by-id link does not lead to another volume's disk", LOOPS, async (t) => {
  const [wrong, right] = [disk(t, { type: 'blank' }), disk(t)];
  const before = checksum(wrong.image);
  const { attach } = cloud(t);
  attach('nvme1n1', wrong.device, OTHER_SERIAL);
  const { link } = privateDev(t, [wrong.device, right.device]);
  link(`nvme-Amazon_Elastic_Block_Store_${SERIAL.nvme}`, wrong.device);
  const n = await node(t);
  await n.manager.apply(ebs('p'));
  t.match((await n.volumeWith('p', 'WrongDevice')).message, OTHER_SERIAL.nvme);
  attach('nvme2n1', right.device, SERIAL);
  t.same(sourcesAt((await n.ready('p')).data), [right.device]);
  t.equal(checksum(wrong.image), before);
});

t.test('says so when a snapshot of /dev has a stale node', LOOPS, async (t) => {
  const [wrong, right] = [disk(t), disk(t)];
  cloud(t).attach('nvme1n1', right.device, SERIAL);
  privateDev(t, [wrong.device]);
  fs.renameSync(wrong.device, right.device);
  const n = await node(t);
  await n.manager.apply(ebs('p'));
  t.match((await n.volumeWith('p', 'DeviceNodeMissing')).message, right.device);
  t.same(mountsUnder(n.root), []);
});

t.test('finds a Xen disk by its name, unless it has a serial', LOOPS, async (t) => {
  const [wrong, right] = [disk(t), disk(t)];
  const { attach } = cloud(t);
  attach('sdf', wrong.device, { scsi: 'something else' });
  const n = await node(t);
  const annotations = { 'mountwarden/device-names': `vol-1=/dev/sdg, ${ID}=/dev/sdf` };
  await n.manager.apply({ ...ebs('p'), metadata: { name: 'p', annotations } });
  await n.volumeWith('p', 'WrongDevice');
  attach('xvdf', right.device);
  t.same(sourcesAt((await n.ready('p')).data), [right.device]);
});

t.test('uses a partition, and releases only a disk that is wholly free', LOOPS, async (t) => {
  const { device, image } = disk(t, { type: 'blank' });
  writePartitionTable(image);
  let arrivals = 0;
  t.teardown(watchArrivals(() => arrivals++, t.error));
  const parts = [`${device}p1`, `${device}p2`];
  run('addpart', [device, '1', '2048', '32768']);
  run('addpart', [device, '2', '40960', '32768']);
  // They would outlive the loop device's detach, and so they go first.
  cleanUp(t, () => {
    for (const { target } of mountsUnder('/').filter(({ source }) => parts.includes(source)))
      umount(target);
    for (const number of ['1', '2']) run('delpart', [device, number]);
  });
  t.ok(await eventually(() => arrivals), 'the kernel announces them');
  run('mkfs.ext4', ['-q', parts[1]]);
  const elsewhere = `${scratch(t)}/other`;
  fs.mkdirSync(elsewhere);
  run('mount', ['--no-mtab', parts[1], elsewhere]);
  cloud(t).attach('nvme1n1', device, SERIAL, parts);

  const n = await node(t);
  await n.manager.apply(ebs('missing', ID, { partition: 3 }));
  await n.volumeWith('missing', 'PartitionNotFound');
  await n.down('missing');
  t.same(sourcesAt((await n.up(ebs('p', ID, { partition: 1 }))).data), [parts[0]]);
  await n.down('p');
  await n.deviceWith(ID, 'DeviceBusy');
  t.notOk(isMounted(n.stagingOf(ID, 'aws-ebs')));
  umount(elsewhere);
  await n.released(ID);
});

t.test("an EBS volume's attributes shape its filesystem", LOOPS, async (t) => {
  const disks = [64, 64, 320].map((sizeMiB) => disk(t, { type: 'blank', sizeMiB }));
  const { attach } = cloud(t);
  disks.forEach(({ device }, at) => attach(`nvme${at}n1`, device, { nvme: `vol0${at}` }));
  const n = await node(t);
  const shaped = (at, fsType, attributes) => {
    const volumeAttributes = { volumeHandle: `vol-0${at}`, ...attributes };
    const csi = { driver: 'ebs.csi.aws.com', fsType, volumeAttributes };
    return pod(`p${at}`, [{ name: 'data', csi }]);
  };
  const superblock = (at) => run('dumpe2fs', ['-h', disks[at].device]).replace(/: +/g, ': ');

  const blank = checksum(disks[0].image);
  for (const [fsType, attributes, message] of [
    ['ext4', { blocksize: '4096,x' }, 'blocksize must be only digits and letters'],
    ['xfs', { bytesperinode: '8192' }, "bytesperinode can't be used with xfs"],
  ]) {
    await n.manager.apply(shaped(0, fsType, attributes));
    t.match(await n.volumeWith('p0', 'InvalidVolume'), { phase: 'failed', message });
    await n.down('p0');
  }
  t.equal(checksum(disks[0].image), blank);

  await n.up(shaped(0, 'ext4', { blockSize: '2048', inodesize: '512', bytesperinode: '65536' }));
  t.match(superblock(0), /Inode count: 1024\n.*Block size: 2048\n.*Inode size:\s+512\n/s);
  const ext4 = { ext4bigalloc: 'true', ext4clustersize: '16384', ext4encryptionsupport: 'true' };
  await n.up(shaped(1, 'ext4', { ...ext4, blocksize: '4096', numberofinodes: '512' }));
  t.match(superblock(1), /encrypt.*bigalloc.*Inode count: 512\n.*Cluster size: 16384\n/s);
  const { data } = await n.up(shaped(2, 'xfs', { blocksize: '2048', inodesize: '1024' }));
  t.match(run('xfs_info', [data]), /isize=1024.*bsize=2048/s);

  await n.down('p0');
  await n.released('vol-00');
  await t.resolves(n.up(shaped(0, 'ext4', { blocksize: '-' })), 'a formatted disk needs none');
});

t.test('a malformed id fails its pod', async (t) => {
  const n = await node(t);
  await n.manager.apply([
    ebs('ebs', 'vol-1/../../x'),
    pod('cinder', [{ name: 'data', cinder: { volumeID: '../x' } }]),
    pod('csi', [{ name: 'data', csi: { driver: 'ebs.csi.aws.com' } }]),
  ]);
  for (const name of ['ebs', 'cinder', 'csi']) {
    t.equal((await n.volumeWith(name, 'InvalidVolume')).phase, 'failed');
  }
});

t.test(
  "a second pod's fsGroup leaves a shared disk alone, after a restart too",
  LOOPS,
  async (t) => {
    // Made first, so that it is detached once the real /sys and /dev are back.
    const { device } = disk(t);
    cloud(t).attach('nvme1n1', device, SERIAL);
    const grouped = (name, fsGroup) =>
      pod(name, ebs(name).spec.volumes, { securityContext: { fsGroup } });
    const first = await node(t);
    const { data } = await first.up(grouped('a', 1000));
    await first.up(grouped('b', 2000));
    t.equal(fs.statSync(data).gid, 1000);
    await first.manager.close();

    const n = await node(t, first.root);
    await n.up(grouped('b', 2000));
    t.equal(fs.statSync(data).gid, 1000);
  },
);
