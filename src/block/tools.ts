/** Running blkid, fsck and mkfs. They run in our own namespace, and get the device by descriptor. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fstatSync, readFileSync, readSync } from 'node:fs';
import { hasCode } from '../base/errors.js';
import { VolumeError } from '../base/volume-error.js';
import { openMemoryFile } from '../mount/block-steps.js';
import { closeHandle, descriptorOf, type Handle } from '../mount/handle.js';
import { MountNamespace } from '../mount/namespace.js';
import type { Disk } from './disk.js';

export interface ToolResult {
  /** Null if a signal ended it. */
  status: number | null;
  stdout: string;
  stderr: string;
}

const MAX_OUTPUT = 4096;
const STALL_MS = 200;

/** A service's or an ordinary user's PATH often lacks the directories that these tools are in. */
const searchPath = (): string => [process.env['PATH'], '/usr/sbin:/sbin'].filter(Boolean).join(':');

function missingTool(tool: string): VolumeError {
  const from = tool === 'blkid' ? 'util-linux' : tool.endsWith('xfs') ? 'xfsprogs' : 'e2fsprogs';
  return new VolumeError('ToolMissing', `${tool} is not on the PATH. Install ${from}`);
}

function tailOf(file: Handle): string {
  const descriptor = descriptorOf(file);
  const start = Math.max(fstatSync(descriptor).size - MAX_OUTPUT, 0);
  const bytes = Buffer.alloc(MAX_OUTPUT);
  return bytes.toString('utf8', 0, readSync(descriptor, bytes, { position: start }));
}

/** Calls `onStall` when a process has slept from one look to the next, as on a disk that hangs. */
function watchForStall(pid: number | undefined, onStall: () => void): NodeJS.Timeout {
  let before: string | undefined;
  return setInterval(() => {
    try {
      const status = readFileSync(`/proc/${pid}/status`, 'utf8');
      const switches = status.match(/ctxt_switches:.*/g)?.join();
      if (switches === before && !/^State:\s+R/m.test(status)) onStall();
      before = switches;
    } catch {
      // One that can't be watched must not hold up others.
      onStall();
    }
  }, STALL_MS).unref();
}

/** An abort ends the wait, and leaves the tool to finish: stopping it half-way could only harm. */
export async function runTool(
  tool: string,
  options: readonly string[],
  disk: Disk,
  signal: AbortSignal,
  onStall?: () => void,
): Promise<ToolResult> {
  signal.throwIfAborted();
  // Not pipes: if we died, the tool's next write would kill it with SIGPIPE.
  const [stdout, stderr] = MountNamespace.own.runSync([openMemoryFile, openMemoryFile]);
  try {
    const child = spawn(tool, [...options, '/proc/self/fd/3'], {
      stdio: ['ignore', ...[stdout, stderr, disk.handle].map(descriptorOf)],
      env: { ...process.env, LC_ALL: 'C', PATH: searchPath() },
      // Out of reach of a Ctrl-C that is meant for us.
      detached: true,
    });
    const watch = onStall && watchForStall(child.pid, onStall);
    await once(child, 'exit', { signal }).finally(() => {
      clearInterval(watch);
      child.unref();
    });
    return { status: child.exitCode, stdout: tailOf(stdout), stderr: tailOf(stderr) };
  } catch (error) {
    signal.throwIfAborted();
    throw hasCode(error, 'ENOENT') ? missingTool(tool) : error;
  } finally {
    closeHandle(stdout);
    closeHandle(stderr);
  }
}

/** How a tool ended and what it last said, on one line. For people, never for decisions. */
export function describeResult(tool: string, disk: Disk, result: ToolResult): string {
  const said = `${result.stdout} ${result.stderr}`
    .replaceAll('/proc/self/fd/3', disk.path)
    .replace(/\s+/g, ' ')
    .trim()
    .slice(-400);
  const ending = result.status === null ? 'was killed' : `exited with ${result.status}`;
  return `${tool} ${ending}${said ? `: ${said}` : ''}`;
}
