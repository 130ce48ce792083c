import { addon, type Handle, type PackedTable, type ThreadPool } from '../native/addon.js';
import { dispatch, dispatchSync, type RunOptions } from '../native/dispatch.js';
import { step } from '../native/step.js';
import type { MountEntry } from './entry.js';
import { parseMountInfo, unpackEntries } from './packed-table.js';

interface Part {
  lines: Buffer;
  rest: Handle | null;
}

/**
 * Reads mountinfo in parts, and parses each while a thread reads the next. That hides most of the
 * parsing, and keeps a large table from holding up the event loop.
 */
export async function readTable(pool: ThreadPool, options?: RunOptions): Promise<MountEntry[]> {
  const read = (from: Handle | null) =>
    dispatch(pool, [step<Part>('readSomeMountInfo', from)], options);
  const parts: MountEntry[][] = [];
  for (let reading = read(null); ;) {
    const [{ lines, rest }] = await reading;
    if (rest) {
      reading = read(rest);
      addon.closeHandle(rest);
    }
    parts.push(parseMountInfo(lines));
    if (!rest) return ([] as MountEntry[]).concat(...parts);
  }
}

export function readTableSync(pool: ThreadPool): MountEntry[] {
  return unpackEntries(dispatchSync(pool, [step<PackedTable>('readMountInfo')])[0]);
}
