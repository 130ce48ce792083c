import type { Place } from '../mount/place.js';
import { VolumeError } from '../spec/volume-error.js';
import type { Disk } from './disk.js';
import type { BlockContext, DeviceRequest } from './request.js';
import { runTool, type ToolResult } from './tools.js';

/** A verified device that is about to be staged. */
export interface Candidate {
  id: string;
  disk: Disk;
  /** The file behind it, if that is what the volume names. */
  image: Disk | undefined;
  history: Place;
  request: DeviceRequest;
  context: BlockContext;
}

/** Runs mkfs, fsck or the like. There is no queue, in which one that hangs would hold up others. */
export function runWithProgress(
  { disk, context }: Candidate,
  reason: string,
  tool: string,
  options: readonly string[],
): Promise<ToolResult> {
  context.reportProgress(reason, `${tool} is running on ${disk.path}`);
  return runTool(tool, options, disk, context.signal);
}

export function nameOf({ id, disk, image }: Candidate): string {
  return `${id} (${(image ?? disk).path})`;
}

export async function refuseReadOnlyDevice(candidate: Candidate): Promise<void> {
  if (!(await candidate.disk.measure()).isReadOnly) return;
  const message = `${nameOf(candidate)} is read-only, and the volume is not`;
  throw new VolumeError('DeviceReadOnly', message);
}
