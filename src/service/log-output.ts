/** Standard error, for a process that must go on whatever becomes of its log. */
import { setTimeout as sleep } from 'node:timers/promises';

/** What is kept for a reader that has stalled. Lines past it are dropped. */
const BACKLOG_BYTES = 1024 * 1024;
const FINAL_FLUSH_MS = 1000;

let output: NodeJS.WriteStream | undefined;

/** Node writes to a pipe or a socket at once if it has room, and otherwise queues. */
export function openLogOutput(onDropped: (count: number) => void): (line: string) => void {
  const stream = (output = process.stderr);
  let dropped = 0;
  // A full disk or a closed pipe loses lines and stops nothing.
  stream.on('error', () => undefined);
  stream.on('drain', () => {
    const count = dropped;
    dropped = 0;
    if (count > 0) onDropped(count);
  });
  return (line) => {
    if (stream.writableLength > BACKLOG_BYTES) dropped++;
    else stream.write(line);
  };
}

/** Exit discards what is queued, so a slow reader is given a moment. */
export async function whenLogIsWritten(): Promise<void> {
  const endsAt = performance.now() + FINAL_FLUSH_MS;
  while (performance.now() < endsAt && output?.writableLength) await sleep(10);
}
