// Promise 3: never format on doubt.
import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import t from 'tap';
import { rangesToRead } from '../../dist/block/zeros.js';
import { cleanUp, disk, holdOpenFile, mountsUnder, run, scratch } from '../support/index.js';
import { PATIENCE } from '../support/manager.js';
import {
  checksum,
  claim,
  image,
  LOOPS,
  loopsOf,
  MIB,
  node,
  poke,
  reader,
  SKIP_ZERO_CHECK,
  tagOf,
  user,
  wrapTool,
} from './helpers.js';

const WAIVED = { [SKIP_ZERO_CHECK]: 'pv-a' };

for (const [fsType, sizeMiB] of [
  [undefined, 32],
  ['ext3', 32],
  ['xfs', 320],
]) {
  t.test(`formats a blank image once, as ${fsType ?? 'ext4'}`, LOOPS, async (t) => {
    const path = image(t, { sizeMiB });
    const n = await node(t);
    const { data } = await n.up(claim('a', { local: { path, fsType } }), user('p'));
    t.match(mountsUnder(data), [{ type: fsType ?? 'ext4', source: loopsOf(path)[0] }]);
    fs.writeFileSync(`${data}/file`, 'kept');
    await n.down('p');
    await n.released('pv-a');
    t.same(loopsOf(path), []);
    t.equal(fs.readFileSync(`${(await n.up(user('q'))).data}/file`, 'utf8'), 'kept');
    t.equal(n.count('Formatted'), 1);
    t.same(n.warnings(), []);
  });
}

t.test(
  "the volume's own annotation waives the zero check, and a pod's does not",
  LOOPS,
  async (t) => {
    const path = image(t);
    poke(path, 3 * MIB, randomBytes(4 * MIB));
    const n = await node(t);
    const asking = { ...user('p'), metadata: { name: 'p', annotations: WAIVED } };
    await n.manager.apply([...claim('a', { local: { path } }), asking]);
    await n.volumeWith('p', 'FormatRefused');
    await n.manager.apply(claim('a', { local: { path } }, WAIVED));
    t.match(mountsUnder((await n.ready('p')).data), [{ type: 'ext4' }]);
  },
);

t.test('finds one byte anywhere in a huge sparse image', LOOPS, async (t) => {
  const path = image(t, { sizeMiB: 200 * 1024 });
  const offset = 123_456_789_012;
  poke(path, 50_000 * MIB, Buffer.alloc(MIB));
  poke(path, offset, 'x');
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path } }), user('p')]);
  t.match((await n.volumeWith('p', 'FormatRefused')).message, `data at byte ${offset}`);
});

t.test('reads all of a small device, and both ends and even samples of a large one', (t) => {
  t.same(rangesToRead(1664 * MIB), [[0, 1664 * MIB]]);
  for (const size of [1664 * MIB + 512, 100 * 2 ** 30 + 512, 2 ** 46]) {
    const ranges = rangesToRead(size).toSorted(([a], [b]) => a - b);
    t.same(ranges[0], [0, 1024 * MIB]);
    t.ok(ranges.at(-1)[0] <= size - 128 * MIB && ranges.at(-1)[1] === size);
    t.ok(ranges.every(([offset, end]) => offset % 4096 === 0 && end <= size));
    const gaps = ranges.slice(1).map(([offset], index) => offset - ranges[index][1]);
    t.ok(Math.max(...gaps) <= size / 8192);
  }
  t.end();
});

t.test('finds data between the ends of a large device', LOOPS, async (t) => {
  const { device, image: path } = disk(t, { type: 'blank', sizeMiB: 4096 });
  poke(path, 1100 * MIB + 12345, Buffer.alloc(MIB / 2, 1));
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path: device } }), user('p')]);
  t.match((await n.volumeWith('p', 'FormatRefused')).message, /data at byte 115\d{7}\b/);
});

for (const [past, spec] of [
  ['had a filesystem', {}],
  ['been used as a raw device', { volumeMode: 'Block' }],
]) {
  t.test(`refuses a disk that reads as zeros but has ${past}`, LOOPS, async (t) => {
    const path = image(t);
    const first = await node(t);
    await first.up(claim('a', { local: { path }, ...spec }), user('p'));
    await first.down('p');
    await first.manager.settled(PATIENCE);
    await first.manager.close();
    poke(path, 0, Buffer.alloc(32 * MIB));
    const before = checksum(path);

    const n = await node(t, first.root);
    await n.manager.apply([...claim('b', { local: { path } }), user('q', 'b')]);
    const { message } = await n.volumeWith('q', 'FormatRefused');
    t.match(message, past);
    const [, record] = /delete (\S+)/.exec(message);
    await n.down('q');

    fs.writeFileSync(record, '{');
    await n.manager.apply(user('r', 'b'));
    t.match((await n.volumeWith('r', 'FormatRefused')).message, /not valid JSON/);
    t.equal(checksum(path), before);

    fs.rmSync(record);
    t.ok(await n.up(user('r', 'b')), 'the way out that it names works');
  });
}

t.test('does not format for a reader', LOOPS, async (t) => {
  const path = image(t);
  const before = checksum(path);
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path } }), reader('p')]);
  t.equal((await n.volumeWith('p', 'UnformattedReadOnly')).phase, 'failed');
  t.equal(checksum(path), before);
});

t.test('does not format a read-only device', LOOPS, async (t) => {
  const path = run('losetup', ['--find', '--show', '--read-only', image(t)]).trim();
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path } }), user('p')]);
  t.equal((await n.volumeWith('p', 'UnformattedReadOnly')).phase, 'failed');
});

t.test('waits for a process that has the blank device open', LOOPS, async (t) => {
  const { device, image: path } = disk(t, { type: 'blank', sizeMiB: 32 });
  const before = checksum(path);
  const holder = await holdOpenFile(t, device);
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path: device } }), user('p')]);
  t.match((await n.volumeWith('p', 'DeviceBusy')).holders, [{ pid: holder.pid }]);
  t.equal(checksum(path), before);
  await holder.release();
  await n.ready('p');
});

t.test('does not take a device that fails every read for a blank one', LOOPS, async (t) => {
  const host = disk(t, { type: 'xfs', at: `${scratch(t)}/host` });
  const path = `${host.path}/inner.img`;
  fs.writeFileSync(path, Buffer.alloc(4 * MIB));
  const device = run('losetup', ['--find', '--show', path]).trim();
  cleanUp(t, () => run('losetup', ['--detach', device]));
  run('xfs_io', ['-x', '-c', 'shutdown', host.path]);
  const mark = `${scratch(t)}/ran`;
  wrapTool(t, 'mkfs.ext4', `touch ${mark}`);
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path: device } }, WAIVED), user('p')]);
  t.match((await n.volumeWith('p', 'DeviceUnreadable')).message, /EIO/);
  t.notOk(fs.existsSync(mark));
});

t.test('does not format when blkid fails', LOOPS, async (t) => {
  const path = image(t);
  const before = checksum(path);
  const restore = wrapTool(t, 'blkid', 'echo "cannot open" >&2; exit 2');
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path } }), user('p')]);
  t.match((await n.volumeWith('p', 'ProbeFailed')).message, /cannot open/);
  t.equal(checksum(path), before);
  restore();
  await n.ready('p');
  t.equal(tagOf(path, 'TYPE'), 'ext4');
});

t.test('refuses a filesystem type that it does not know', LOOPS, async (t) => {
  const n = await node(t);
  await n.manager.apply([...claim('a', { local: { path: image(t), fsType: 'vfat' } }), user('p')]);
  t.match(await n.volumeWith('p', 'UnsupportedFilesystem'), { phase: 'failed', message: /ext4/ });
});
