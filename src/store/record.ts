import { randomBytes } from 'node:crypto';
import { hasCode, ignoring, messageOf } from '../base/errors.js';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';

/** A kind of JSON record. `version` is stored in each, and goes up when the fields change. */
export interface RecordFormat<Content extends object> {
  version: number;
  /** What to do about a damaged one, without losing data. */
  remedy?: string;
  /** Checks the fields of this version or an earlier one, and throws if they are wrong. */
  parse(fields: Record<string, unknown>, version: number): Content;
}

/** A record that exists but can't be understood. It is never taken for a missing one. */
export class DamagedRecordError extends Error {
  override readonly name = 'DamagedRecordError';
  readonly code = 'DamagedRecord';
  readonly path: string;

  constructor(path: string, why: string, remedy = 'Restore it from a backup') {
    super(`the record ${path} can't be used: ${why}. ${remedy}`);
    this.path = path;
  }
}

const MAX_RECORD_BYTES = 64 * 1024 * 1024;
const NOT_A_FILE = 'it is not a regular file. Move it out of the root first';
const TEMPORARY = /\.[0-9a-f]{8}\.tmp$/;

/** Whether a file is what a write that was killed left behind. */
export const isTemporaryName = (name: string): boolean => TEMPORARY.test(name);

export function encodeRecord<Content extends object>(
  format: RecordFormat<Content>,
  content: Content,
): Buffer {
  return Buffer.from(`${JSON.stringify({ version: format.version, ...content })}\n`);
}

export function decodeRecord<Content extends object>(
  format: RecordFormat<Content>,
  bytes: Buffer,
  path: string,
): Content {
  const damaged = (why: string) => new DamagedRecordError(path, why, format.remedy);
  let fields: unknown;
  try {
    fields = JSON.parse(bytes.toString());
  } catch {
    // Not the parser's own message, which quotes the record's content.
    throw damaged(bytes.length > 0 ? 'it is not valid JSON' : 'it is empty');
  }
  const version = typeof fields === 'object' && fields && 'version' in fields && fields.version;
  if (typeof version !== 'number') throw damaged('it has no version');
  if (version > format.version) {
    const why = `a later mountwarden wrote it, in format ${version}`;
    throw new DamagedRecordError(path, why, 'Leave it as it is, and run that version again');
  }
  try {
    return format.parse(fields as Record<string, unknown>, version);
  } catch (error) {
    throw damaged(messageOf(error));
  }
}

/** Undefined if there is none. */
export async function readRecord<Content extends object>(
  format: RecordFormat<Content>,
  file: Place,
): Promise<Content | undefined> {
  try {
    const [bytes] = await file.parent.run([steps.readFile(file.name, MAX_RECORD_BYTES)]);
    return decodeRecord(format, bytes, file.path);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    const isAboutIt =
      hasCode(error, 'EINVAL', 'ELOOP', 'EXDEV', 'EFBIG') && error.path === file.path;
    if (!isAboutIt) throw error;
    const why = error.code === 'EFBIG' ? 'it is too large' : NOT_A_FILE;
    throw new DamagedRecordError(file.path, why, format.remedy);
  }
}

/** As `readRecord`, but a damaged record is given as its error, and not thrown. */
export const readRecordOrDamage = <Content extends object>(
  format: RecordFormat<Content>,
  file: Place,
): Promise<Content | DamagedRecordError | undefined> =>
  readRecord(format, file).catch((error: unknown) => {
    if (error instanceof DamagedRecordError) return error;
    throw error;
  });

/** Says why a record was damaged or could not be read. An error that is not about it is thrown. */
export function describeDamage<Content extends object>(
  format: RecordFormat<Content>,
  file: Place,
  error: unknown,
): string {
  if (error instanceof DamagedRecordError) return error.message;
  if (!hasCode(error, 'EIO', 'EACCES', 'EUCLEAN', 'EBADMSG')) throw error;
  return new DamagedRecordError(file.path, error.message, format.remedy).message;
}

/**
 * Replaces a record atomically, making its directory if need be. A failure, such as a full disk,
 * leaves the old one. Unless `durable` is false, it has reached the disk when this resolves.
 */
export async function writeRecord<Content extends object>(
  format: RecordFormat<Content>,
  file: Place,
  content: Content,
  { durable = true, directoryMode = 0o700 } = {},
): Promise<void> {
  const { name } = file;
  const temporary = `${name.slice(0, 200)}.${randomBytes(4).toString('hex')}.tmp`;
  const write = [
    steps.writeFile(temporary, encodeRecord(format, content), { mode: 0o600, durable }),
    steps.rename(temporary, name),
    ...(durable ? [steps.sync()] : []),
  ];
  try {
    await file.parent.run(write, { create: directoryMode });
  } catch (error) {
    await file.parent.run([steps.unlink(temporary)]).catch(() => undefined);
    if (hasCode(error, 'EISDIR'))
      throw new DamagedRecordError(file.path, NOT_A_FILE, format.remedy);
    throw error;
  }
}

export async function removeRecord(file: Place): Promise<void> {
  await file.parent.run([steps.unlink(file.name), steps.sync()]).catch(ignoring('ENOENT'));
}
