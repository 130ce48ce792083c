/** Running blkid, fsck and mkfs. They run in our own namespace, and get the device by descriptor. */
import { spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { hasCode } from '../mount/errors.js';
import { descriptorOf } from '../mount/handle.js';
import { VolumeError } from '../spec/volume-error.js';
import type { Disk } from './disk.js';

export interface ToolResult {
  /** Null if a signal ended it. */
  status: number | null;
  stdout: string;
  stderr: string;
}

const MAX_OUTPUT = 4096;

/** A service's or an ordinary user's PATH often lacks the directories that these tools are in. */
const searchPath = (): string => [process.env['PATH'], '/usr/sbin:/sbin'].filter(Boolean).join(':');

function missingTool(tool: string): VolumeError {
  const from = tool === 'blkid' ? 'util-linux' : tool.endsWith('xfs') ? 'xfsprogs' : 'e2fsprogs';
  return new VolumeError('ToolMissing', `${tool} is not on the PATH. Install ${from}`);
}

/** An abort ends the wait, and leaves the tool to finish: stopping it half-way could only harm. */
export function runTool(
  tool: string,
  options: readonly string[],
  disk: Disk,
  signal: AbortSignal,
): Promise<ToolResult> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const child = spawn(tool, [...options, '/proc/self/fd/3'], {
      stdio: ['ignore', 'pipe', 'pipe', descriptorOf(disk.handle)],
      env: { ...process.env, LC_ALL: 'C', PATH: searchPath() },
      // Out of reach of a Ctrl-C that is meant for us.
      detached: true,
    });
    const output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr'] as const) {
      child[name]?.on('data', (chunk: Buffer) => {
        output[name] = (output[name] + chunk.toString()).slice(-MAX_OUTPUT);
      });
    }
    const onAbort = (): void => {
      child.unref();
      for (const pipe of [child.stdout, child.stderr]) (pipe as Socket | null)?.unref();
      reject(signal.reason as Error);
    };
    signal.addEventListener('abort', onAbort);
    child.once('error', (error) => reject(hasCode(error, 'ENOENT') ? missingTool(tool) : error));
    child.once('close', (status) => {
      signal.removeEventListener('abort', onAbort);
      resolve({ status, ...output });
    });
  });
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

/** Bounds how many tasks run at once. Others wait their turn in order. */
export class Turns {
  readonly #waiting = new Set<() => void>();
  #free: number;

  constructor(limit: number) {
    this.#free = limit;
  }

  async take<Result>(
    signal: AbortSignal,
    onWait: () => void,
    task: () => Promise<Result>,
  ): Promise<Result> {
    signal.throwIfAborted();
    if (this.#free > 0) {
      this.#free--;
    } else {
      onWait();
      await this.#wait(signal);
    }
    try {
      return await task();
    } finally {
      const [next] = this.#waiting;
      if (next) next();
      else this.#free++;
    }
  }

  #wait(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const end = (): void => {
        this.#waiting.delete(end);
        signal.removeEventListener('abort', end);
        if (signal.aborted) reject(signal.reason as Error);
        else resolve();
      };
      this.#waiting.add(end);
      signal.addEventListener('abort', end);
    });
  }
}
