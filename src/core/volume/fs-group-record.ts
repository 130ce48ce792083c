/**
 * Whether a consumer's fsGroup has been applied to one volume. The files can't tell: a running
 * consumer may change any owner or mode, the root's too.
 */
import { ignoring } from '../../base/errors.js';
import type { Place } from '../../mount/place.js';
import { unlink } from '../../mount/steps.js';
import { FS_GROUP_RECORDS } from '../../store/layout.js';
import {
  DamagedRecordError,
  readRecord,
  writeRecord,
  type RecordFormat,
} from '../../store/record.js';
import type { VolumeSetup } from './setup.js';

export interface FsGroupRecord {
  fsGroup: number;
  /** The device and inode of the volume's root. Null until the walk is done or waived. */
  settledOn: string | null;
}

const FORMAT: RecordFormat<FsGroupRecord> = {
  version: 1,
  parse({ fsGroup, settledOn }) {
    if (typeof fsGroup === 'number' && (typeof settledOn === 'string' || settledOn === null)) {
      return { fsGroup, settledOn };
    }
    throw new Error('its fields are not those of an fsGroup record');
  },
};

type Volume = Pick<VolumeSetup, 'consumerDirectory' | 'directory'>;

const fileOf = ({ consumerDirectory, directory }: Volume): Place =>
  consumerDirectory.child(`${FS_GROUP_RECORDS}/${directory}`);

/** One that a power cut has damaged counts as none. */
export async function readFsGroupRecord(volume: Volume): Promise<FsGroupRecord | undefined> {
  try {
    return await readRecord(FORMAT, fileOf(volume));
  } catch (error) {
    if (error instanceof DamagedRecordError) return undefined;
    throw error;
  }
}

/** No fsync: a power cut ends the running consumers too. */
export const writeFsGroupRecord = (setup: VolumeSetup, record: FsGroupRecord): Promise<void> =>
  writeRecord(FORMAT, fileOf(setup), record, { durable: false, directoryMode: setup.parentMode });

export async function removeFsGroupRecord(volume: Volume): Promise<void> {
  const file = fileOf(volume);
  await file.parent.run([unlink(file.name)]).catch(ignoring('ENOENT'));
}
