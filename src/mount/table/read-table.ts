import { addon, type Handle, type PackedTable, type Pool } from '../native/addon.js';
import { dispatch, dispatchSync, type RunOptions } from '../native/dispatch.js';
import { step } from '../native/step.js';
import type { MountEntry } from './entry.js';
import { parseMountInfo, unpackEntries } from './packed-table.js';

interface Part {
  lines: Buffer;
  rest: Handle | null;
}

const LEAST_PART_BYTES = 32 * 1024;
const MOST_PART_BYTES = 1024 * 1024;
const lastSizes = new WeakMap<Pool, number>();

/**
 * Reads mountinfo in parts, and parses each while a thread reads the next. The thread rests between
 * parts, and nothing hides the parsing of the last. So they are few, and shrink towards the end.
 */
export async function readTable(pool: Pool, options?: RunOptions): Promise<MountEntry[]> {
  const expected = lastSizes.get(pool) ?? 0;
  let size = 0;
  const read = (from: Handle | null) => {
    const share = Math.max(LEAST_PART_BYTES, Math.abs(expected - size) * 0.7);
    const bytes = Math.min(share, MOST_PART_BYTES);
    return dispatch(pool, [step<Part>('readSomeMountInfo', from, bytes)], options);
  };
  const parts: MountEntry[][] = [];
  for (let reading = read(null); ;) {
    const [{ lines, rest }] = await reading;
    size += lines.length;
    if (rest) {
      reading = read(rest);
      addon.closeHandle(rest);
    }
    parts.push(parseMountInfo(lines));
    if (rest) continue;
    lastSizes.set(pool, size);
    return ([] as MountEntry[]).concat(...parts);
  }
}

export function readTableSync(pool: Pool): MountEntry[] {
  return unpackEntries(dispatchSync(pool, [step<PackedTable>('readMountInfo')])[0]);
}
