import { findNonZero, findNonZeroInFile, type ByteRange } from '../mount/block-steps.js';
import type { Disk } from './disk.js';

const HEAD_BYTES = 2 ** 30;
const TAIL_BYTES = 2 ** 27;
const SAMPLES = 8192;
const SAMPLE_BYTES = 2 ** 16;

const alignDown = (offset: number): number => Math.floor(offset / 4096) * 4096;

/** All of a small device. Of a large one, both ends and even samples of the rest. */
export function rangesToRead(sizeBytes: number): ByteRange[] {
  const middleBytes = sizeBytes - HEAD_BYTES - TAIL_BYTES;
  if (middleBytes <= SAMPLES * SAMPLE_BYTES) return [[0, sizeBytes]];
  const samples = Array.from({ length: SAMPLES }, (_, index): ByteRange => {
    const offset = alignDown(HEAD_BYTES + (middleBytes / SAMPLES) * index);
    return [offset, offset + SAMPLE_BYTES];
  });
  return [[0, HEAD_BYTES], [alignDown(sizeBytes - TAIL_BYTES), sizeBytes], ...samples];
}

/** The offset of a byte that is not zero, or null. Of an image, it reads all but the holes. */
export async function findData(
  disk: Disk,
  sizeBytes: number,
  signal: AbortSignal,
): Promise<number | null> {
  const search = disk.isImage ? findNonZeroInFile : findNonZero(rangesToRead(sizeBytes));
  return (await disk.place.run([search], { signal }))[0];
}
