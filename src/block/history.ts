/** What has been done with a disk. It outlives the volume, and forbids formatting it again. */
import type { Place } from '../mount/place.js';
import {
  DamagedRecordError,
  readRecordOrDamage,
  writeRecord,
  type RecordFormat,
} from '../store/record.js';
import { fileName } from './records.js';

type Use = { use: 'formatting'; uuid: string } | { use: 'filesystem' } | { use: 'raw' };

/** A damaged record forbids formatting, but is no reason not to mount. */
export type History = Use | DamagedRecordError | undefined;

const FORMAT: RecordFormat<Use> = {
  version: 1,
  remedy:
    'The disk may have had data. Only if it really is new, remove the record and apply the pod again',
  parse({ use, uuid }) {
    if (use === 'filesystem' || use === 'raw') return { use };
    if (use === 'formatting' && typeof uuid === 'string') return { use, uuid };
    throw new Error('it does not say how the disk was used');
  },
};

export const historyFile = (root: Place, plugin: string, key: string): Place =>
  root.child(`devices/history/${fileName(plugin, key)}`);

export const readHistory = (file: Place): Promise<History> => readRecordOrDamage(FORMAT, file);

export async function recordUse(file: Place, use: 'filesystem' | 'raw'): Promise<void> {
  const history = await readHistory(file);
  if (history instanceof DamagedRecordError || history?.use === use) return;
  await writeRecord(FORMAT, file, { use });
}

/** The UUID that a mkfs was given, if it was not seen to end. */
export const begunUuid = (history: History): string | undefined =>
  history && 'uuid' in history ? history.uuid : undefined;

export const recordFormatting = (file: Place, uuid: string): Promise<void> =>
  writeRecord(FORMAT, file, { use: 'formatting', uuid });
