// Disks that hold something, and must come through unchanged.
import t from 'tap';
import { mountsUnder, run } from '../support/index.js';
import {
  checksum,
  claim,
  image,
  LOOPS,
  loopsOf,
  MIB,
  node,
  poke,
  SKIP_ZERO_CHECK,
  user,
  writePartitionTable,
} from './helpers.js';

const WAIVED = { [SKIP_ZERO_CHECK]: 'pv-a' };

const mkfs =
  (type, ...args) =>
  (path) =>
    run(`mkfs.${type}`, ['-q', ...args, path]);
const damaged =
  (...args) =>
  (path) => {
    mkfs('ext4', ...args)(path);
    poke(path, 1024, Buffer.alloc(1024));
  };

// Those with annotations show that the waiver lifts no other check.
const REFUSALS = {
  'a damaged superblock': [damaged(), /ext4 superblock at byte 8389632/],
  'a damaged superblock, with the waiver': [damaged(), /ext4 superblock/, WAIVED],
  'data at 20 MiB': [
    (path) => poke(path, 20 * MIB, 'x'),
    /data at byte 20971520.*skip-zero-check: pv-a/,
  ],
  'data in the last byte': [(path) => poke(path, 32 * MIB - 1, 'x'), /data at byte 33554431/],
  'data, with a waiver for another volume': [
    (path) => poke(path, 4097, 'x'),
    /data at byte 4097/,
    { [SKIP_ZERO_CHECK]: 'true, pv-b' },
  ],
  'a partition table': [writePartitionTable, /dos partition table/, WAIVED],
  'only the backup of a GPT': [(path) => poke(path, 32 * MIB - 512, 'EFI PART'), /GPT/, WAIVED],
  'another filesystem': [mkfs('ext2'), /holds ext2, and not ext4/, WAIVED, 'FilesystemMismatch'],
};

for (const [what, [prepare, message, annotations, reason = 'FormatRefused']] of Object.entries(
  REFUSALS,
)) {
  t.test(`refuses ${what}`, LOOPS, async (t) => {
    const path = image(t);
    prepare(path);
    const before = checksum(path);
    const n = await node(t);
    await n.manager.apply([...claim('a', { local: { path } }, annotations), user('p')]);
    t.match(await n.volumeWith('p', reason), { phase: 'failed', message }, 'as an image');
    t.same(loopsOf(path), [], 'no loop device is left');
    await n.down('p');

    const device = run('losetup', ['--find', '--show', path]).trim();
    await n.manager.apply([...claim('a', { local: { path: device } }, annotations), user('q')]);
    t.match(await n.volumeWith('q', reason), { phase: 'failed', message }, 'as a device');
    t.same(mountsUnder(n.root), []);
    t.equal(checksum(path), before);
  });
}

t.test(
  'refuses an xfs that has lost its first megabyte, even with the waiver',
  LOOPS,
  async (t) => {
    const path = image(t, { sizeMiB: 320, type: 'xfs' });
    poke(path, 0, Buffer.alloc(MIB));
    const before = checksum(path);
    const n = await node(t);
    await n.manager.apply([...claim('a', { local: { path, fsType: 'xfs' } }, WAIVED), user('p')]);
    t.match((await n.volumeWith('p', 'FormatRefused')).message, /xfs superblock at byte 83886080/);
    t.equal(checksum(path), before);
  },
);
