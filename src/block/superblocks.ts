/** The few on-disk fields that the decision to format needs, and that blkid doesn't give. */
import type { Geometry } from '../mount/block-steps.js';
import type { Disk } from './disk.js';

const EXT_OFFSET = 1024;
const EXT_BYTES = 1024;
const EXT_MAGIC = 0xef53;
const EXT_64_BIT = 0x80;
const EXT_HAS_ERRORS = 2;
const EXTENT_MAGIC = 0xf30a;
const JOURNAL_MAGIC = 0xc03b3998;

export interface ExtSuperblock extends Geometry {
  /** In hexadecimal, with no dashes. */
  uuid: string;
  hasErrors: boolean;
  wasMounted: boolean;
  journalBlock: number | undefined;
}

function parseExt(bytes: Buffer): ExtSuperblock | undefined {
  const blockShift = bytes.readUInt32LE(0x18);
  // Two bytes of magic alone would turn up in the noise of an encrypted disk.
  if (bytes.readUInt16LE(0x38) !== EXT_MAGIC || blockShift > 6) return undefined;
  const highBlocks = bytes.readUInt32LE(0x60) & EXT_64_BIT ? bytes.readUInt32LE(0x150) : 0;
  const hasPlainExtent =
    bytes.readUInt16LE(0x10c) === EXTENT_MAGIC && bytes.readUInt16LE(0x112) === 0;
  return {
    blockBytes: 1024 << blockShift,
    blocks: highBlocks * 2 ** 32 + bytes.readUInt32LE(0x04),
    uuid: bytes.toString('hex', 0x68, 0x78),
    hasErrors: (bytes.readUInt16LE(0x3a) & EXT_HAS_ERRORS) !== 0,
    // fsck resets the count of mounts, but not the time of the last.
    wasMounted: bytes.readUInt16LE(0x34) !== 0 || bytes.readUInt32LE(0x2c) !== 0,
    journalBlock: hasPlainExtent
      ? bytes.readUInt16LE(0x11e) * 2 ** 32 + bytes.readUInt32LE(0x120)
      : undefined,
  };
}

export async function readExt(disk: Disk, offset = EXT_OFFSET): Promise<ExtSuperblock | undefined> {
  return parseExt(await disk.read(offset, EXT_BYTES));
}

/** Where mke2fs puts backups, for each block size that it chooses. */
function extBackupOffsets(sizeBytes: number): number[] {
  const offsets = [4096, 2048, 1024].flatMap((blockBytes) =>
    [1, 3, 5, 7, 9, 25, 27].map(
      (group) => (group * 8 * blockBytes + (blockBytes === 1024 ? 1 : 0)) * blockBytes,
    ),
  );
  return offsets.filter((offset) => offset + EXT_BYTES <= sizeBytes);
}

function xfsBackupOffsets(sizeBytes: number): number[] {
  const groupSizes = [4, 8, 16, 32].map((count) => Math.ceil(Math.floor(sizeBytes / 4096) / count));
  const largestGroup = 2 ** 28 - 1;
  return [...groupSizes, largestGroup].flatMap((blocks) => [1, 2, 3].map((n) => n * blocks * 4096));
}

/** What is left of a filesystem or partition table whose first copy blkid doesn't recognize. */
export async function findRemains(disk: Disk, sizeBytes: number): Promise<string | undefined> {
  for (const offset of [EXT_OFFSET, ...extBackupOffsets(sizeBytes)]) {
    if (await readExt(disk, offset)) return `an ext4 superblock at byte ${offset}`;
  }
  const marks: [what: string, magic: string, offsets: number[]][] = [
    ['an xfs superblock', 'XFSB', [0, ...xfsBackupOffsets(sizeBytes)]],
    ['an xfs header', 'XAGF', [512, 4096]],
    ['an xfs header', 'XAGI', [1024, 8192]],
    ['a btrfs superblock', '_BHRfS_M', [2 ** 16 + 64, 2 ** 26 + 64, 2 ** 38 + 64]],
    ['a GPT header', 'EFI PART', [512, 4096, sizeBytes - 512, sizeBytes - 4096]],
  ];
  for (const [what, magic, offsets] of marks) {
    for (const offset of offsets.filter((at) => at >= 0 && at + magic.length <= sizeBytes)) {
      const bytes = await disk.read(offset, magic.length);
      if (bytes.toString('latin1') === magic) return `${what} at byte ${offset}`;
    }
  }
  return undefined;
}

/** A journal's first transaction is number 1, and a mount moves past it. */
async function hasUnusedJournal(disk: Disk, superblock: ExtSuperblock): Promise<boolean> {
  if (superblock.journalBlock === undefined) return false;
  const journal = await disk.read(superblock.journalBlock * superblock.blockBytes, 64);
  return (
    journal.readUInt32BE(0) === JOURNAL_MAGIC &&
    journal.readUInt32BE(0x18) === 1 &&
    journal.readUInt32BE(0x1c) === 0 &&
    journal.toString('hex', 0x30, 0x40) === superblock.uuid
  );
}

/** Whether the disk bears this UUID, and shows that nobody has ever mounted it. */
export async function isUnusedFormat(
  disk: Disk,
  sizeBytes: number,
  uuid: string,
): Promise<boolean> {
  const wanted = uuid.replaceAll('-', '');
  const xfs = await disk.read(0, 128);
  if (xfs.toString('latin1', 0, 4) === 'XFSB') {
    // The kernel won't mount it until mkfs.xfs clears this byte, as its last act.
    const isInProgress = xfs.readUInt8(126) !== 0;
    return isInProgress && xfs.toString('hex', 32, 48) === wanted;
  }
  const primary = await readExt(disk);
  if (primary) return primary.uuid === wanted && !primary.wasMounted;
  // mke2fs writes the primary last. Backups don't record mounts, so the journal has to tell.
  for (const offset of extBackupOffsets(sizeBytes)) {
    const backup = await readExt(disk, offset);
    if (backup) return backup.uuid === wanted && hasUnusedJournal(disk, backup);
  }
  return false;
}
