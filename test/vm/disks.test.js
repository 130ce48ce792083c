// Real NVMe, virtio and SCSI drivers, with no udev.
import { askController, SLOW } from './guest.js';
import * as fs from 'node:fs';
import t from 'tap';
import { claim, image, loopsOf, MIB, node, user } from '../block/helpers.js';
import { eventually, mountsUnder, run } from '../support/index.js';
import { pod } from '../support/manager.js';

const EBS = 'vol-0123456789abcdef0';
const VIRTIO = '11111111-2222-4333-8444-555555555555';
const SCSI = 'aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee';
const HOT = '99999999-8888-4777-8666-555555555555';

async function up(n, objects) {
  await n.manager.apply(objects);
  return (await n.manager.waitForPod({ name: 'p' }, SLOW)).volumes[0].path;
}

async function down(n) {
  await n.startDeleting('p');
  await n.manager.settled(SLOW);
}

for (const [device, id, type, source] of [
  ['nvme0n1', EBS, 'ext4', { awsElasticBlockStore: { volumeID: `aws://us-east-1a/${EBS}` } }],
  ['vda', VIRTIO, 'xfs', { cinder: { volumeID: VIRTIO, fsType: 'xfs' } }],
  ['sda', SCSI, 'ext4', { csi: { driver: 'cinder.csi.openstack.org', volumeHandle: SCSI } }],
]) {
  t.test(`${device} is found, formatted once and released`, async (t) => {
    const n = await node(t);
    const path = await up(n, [...claim('a', source), user('p')]);
    t.match(mountsUnder(path), [{ source: `/dev/${device}`, type }]);
    fs.writeFileSync(`${path}/file`, id);
    await down(n);
    t.equal(n.deviceOf(id).phase, 'released');
    fs.closeSync(fs.openSync(`/dev/${device}`, fs.constants.O_EXCL));
    t.equal(fs.readFileSync(`${await up(n, user('p'))}/file`, 'utf8'), id);
    await down(n);
    t.same([n.count('Formatted'), n.warnings()], [1, []]);
  });
}

t.test('a pod waits for a disk that is hot-plugged, and goes after it is pulled', async (t) => {
  const n = await node(t);
  await n.manager.apply(pod('p', [{ name: 'data', cinder: { volumeID: HOT } }]));
  await n.volumeWith('p', 'DeviceNotFound');
  askController(`attach ${HOT}`);
  const { volumes } = await n.manager.waitForPod({ name: 'p' }, SLOW);
  t.match(mountsUnder(volumes[0].path), [{ source: '/dev/sdb', type: 'ext4' }]);
  t.equal(n.count('NoDeviceEvents'), 0);

  askController('detach');
  await eventually(() => !fs.existsSync('/sys/block/sdb'), SLOW);
  await down(n);
  t.equal(n.deviceOf(HOT).phase, 'released');
  t.same(mountsUnder(n.root), []);
});

t.test('a Cinder disk that nothing announces is found by a rescan', async (t) => {
  const n = await node(t);
  // The disk stays attached, and only the kernel forgets it.
  fs.writeFileSync('/sys/block/sda/device/delete', '1');
  await eventually(() => !fs.existsSync('/sys/block/sda'), SLOW);
  run('mount', ['--no-mtab', '-o', 'remount,bind,ro', '/sys']);
  await n.manager.apply(pod('p', [{ name: 'data', cinder: { volumeID: SCSI } }]));
  const refused = /a SCSI rescan failed: .*scan can't be written/;
  await eventually(() => refused.test(n.statusOf('p').volumes[0].message), SLOW);

  run('mount', ['--no-mtab', '-o', 'remount,bind,rw', '/sys']);
  const { volumes } = await n.manager.waitForPod({ name: 'p' }, SLOW);
  t.equal(fs.readFileSync(`${volumes[0].path}/file`, 'utf8'), SCSI);
  await down(n);
});

t.test('an ext4 image grows while it is mounted', async (t) => {
  const path = image(t);
  const n = await node(t);
  const data = await up(n, [...claim('a', { local: { path } }), user('p')]);
  const before = fs.statfsSync(data).blocks;
  fs.truncateSync(path, 96 * MIB);
  await n.manager.apply(user('q'));
  await n.manager.settled(SLOW);
  t.ok(fs.statfsSync(data).blocks > 2.5 * before);
  await n.startDeleting('q');
  await down(n);
  t.same([loopsOf(path), n.warnings()], [[], []]);
  run('e2fsck', ['-fn', path]);
});
