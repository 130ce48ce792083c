/** Checking and growing a filesystem that exists. */
import { messageOf } from '../base/errors.js';
import { failure, VolumeError } from '../base/volume-error.js';
import * as block from '../mount/block-steps.js';
import { hasCapability } from '../mount/capabilities.js';
import type { Place } from '../mount/place.js';
import { nameOf, runInTurn, type Candidate } from './candidate.js';
import { readExt } from './superblocks.js';
import { describeResult } from './tools.js';

// fsck's status is a bit mask. "Reboot" only means that it corrected a mounted root.
const CORRECTED = 1 | 2;
const UNCORRECTED = 4;

/** A filesystem leaves a tail unused if it is too short for another group of blocks. */
const MIN_GROWTH_BYTES = 8 * 2 ** 20;

/** The kernel grows a mounted ext4 only for a process that has this. */
const mayGrowMountedExt = (): boolean => hasCapability('CAP_SYS_RESOURCE');

async function check(candidate: Candidate, options: readonly string[]): Promise<void> {
  const { disk, request, context } = candidate;
  const tool = `fsck.${request.fsType}`;
  const result = await runInTurn(candidate, 'CheckingFilesystem', tool, options);
  const { status } = result;
  if (status === 0) return;
  const outcome = describeResult(tool, disk, result);
  if (status !== null && (status & ~CORRECTED) === 0) {
    const message = `${nameOf(candidate)} had errors, which are corrected. ${outcome}`;
    context.notify({ type: 'Warning', reason: 'FilesystemRepaired', message });
  } else if (status !== null && status & UNCORRECTED) {
    const message = `${nameOf(candidate)} has errors that need a manual fsck. ${outcome}`;
    throw failure('HasFilesystemErrors', message);
  } else {
    throw new VolumeError('CheckFailed', `${nameOf(candidate)} could not be checked. ${outcome}`);
  }
}

/** The blocks that the filesystem could have, if that is worth growing for. */
async function roomFor({ disk }: Candidate, now: block.Geometry): Promise<number | undefined> {
  const blocks = Math.floor((await disk.measure()).sizeBytes / now.blockBytes);
  return (blocks - now.blocks) * now.blockBytes >= MIN_GROWTH_BYTES ? blocks : undefined;
}

/** A filesystem that can't grow is as usable as it was, so a failure is only a warning. */
async function reportGrowth(candidate: Candidate, grow: () => Promise<unknown>): Promise<void> {
  const { notify, signal } = candidate.context;
  try {
    await grow();
    const message = `the filesystem of ${nameOf(candidate)} has grown to fill its device`;
    notify({ type: 'Normal', reason: 'FileSystemResizeSuccessful', message });
  } catch (error) {
    signal.throwIfAborted();
    const message = `the filesystem of ${nameOf(candidate)} could not grow: ${messageOf(error)}`;
    notify({ type: 'Warning', reason: 'FileSystemResizeFailed', message });
  }
}

/** Before a writable mount. xfs needs nothing here: it replays its log as it mounts. */
export async function maintainUnmounted(candidate: Candidate): Promise<void> {
  if (candidate.request.fsType === 'xfs') return;
  await check(candidate, ['-p']);
  const superblock = mayGrowMountedExt() ? undefined : await readExt(candidate.disk);
  if (!superblock || !(await roomFor(candidate, superblock))) return;
  // resize2fs insists on a full check since the last mount.
  await check(candidate, ['-p', '-f']);
  await reportGrowth(candidate, async () => {
    const result = await runInTurn(candidate, 'Resizing', 'resize2fs', []);
    if (result.status !== 0) throw new Error(describeResult('resize2fs', candidate.disk, result));
  });
}

export async function growMounted(candidate: Candidate, root: Place): Promise<void> {
  const isXfs = candidate.request.fsType === 'xfs';
  const now = isXfs ? (await root.run([block.measureXfs]))[0] : await readExt(candidate.disk);
  const blocks = now && (await roomFor(candidate, now));
  if (!blocks) return;
  candidate.context.reportProgress('Resizing', `growing the filesystem of ${nameOf(candidate)}`);
  await reportGrowth(candidate, () => root.run([(isXfs ? block.growXfs : block.growExt4)(blocks)]));
}
