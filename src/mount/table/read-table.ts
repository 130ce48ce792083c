import { addon, type Handle, type PackedTable, type Pool } from '../native/addon.js';
import { dispatch, dispatchSync, type RunOptions } from '../native/dispatch.js';
import { step } from '../native/step.js';
import type { MountEntry } from './entry.js';
import { unpackEntries } from './packed-table.js';

interface Part {
  table: PackedTable;
  lines: number;
  rest: Handle | null;
}

/**
 * Reads mountinfo in parts, and unpacks each while a thread reads the next. That hides most of the
 * unpacking, and keeps a large table from holding up the event loop.
 */
export async function readTable(pool: Pool, options?: RunOptions): Promise<MountEntry[]> {
  const read = (from: Handle | null, line: number) =>
    dispatch(pool, [step<Part>('readSomeMountInfo', from, line)], options);
  const entries: MountEntry[] = [];
  for (let line = 1, reading = read(null, line); ;) {
    const [{ table, lines, rest }] = await reading;
    if (rest) {
      reading = read(rest, (line += lines));
      addon.closeHandle(rest);
    }
    unpackEntries(table, entries);
    if (!rest) return entries;
  }
}

export function readTableSync(pool: Pool): MountEntry[] {
  return unpackEntries(dispatchSync(pool, [step<PackedTable>('readMountInfo')])[0]);
}
