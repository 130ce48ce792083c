// This calls the addon directly, since every module that it imports slows down each `check`.
import { messageOf, UsageError } from '../../base/errors.js';
import { createPool, dispatch } from '../../mount/native/dispatch.js';
import { step } from '../../mount/native/step.js';
import { EXIT } from '../exit.js';
import { complain, print, printJson, printable } from '../output.js';

export interface QueryOptions {
  json?: boolean | undefined;
  timeout?: number | undefined;
  mountNamespace?: string | undefined;
}

export const QUERY_TIMEOUT_MS = 10_000;
const MAX_THREADS = 256;

interface Answer {
  path: string;
  /** Null if the kernel could not say. */
  isMountPoint: boolean | null;
  error?: string;
}

export function checkAbsolute(path: string, { mountNamespace }: QueryOptions): void {
  if (mountNamespace === undefined || path.startsWith('/')) return;
  throw new UsageError(`${path} must be absolute in another mount namespace`);
}

export async function check(paths: string[], options: QueryOptions): Promise<number> {
  if (paths.includes('')) throw new UsageError('a path is empty');
  for (const path of paths) checkAbsolute(path, options);
  const pool = createPool(options.mountNamespace ?? null, MAX_THREADS);
  const timeoutMs = options.timeout ?? QUERY_TIMEOUT_MS;

  const ask = async (path: string): Promise<Answer> => {
    try {
      const full = path.startsWith('/') ? path : `${process.cwd()}/${path}`;
      const wait = { timeoutMs, subject: { syscall: 'statx', path } };
      const [isMountPoint] = await dispatch(pool, [step<boolean>('isMountPoint', full)], wait);
      return { path, isMountPoint };
    } catch (error) {
      return { path, isMountPoint: null, error: messageOf(error) };
    }
  };
  const answers = await Promise.all(paths.map(ask));

  if (options.json) printJson(answers);
  for (const { path, isMountPoint, error } of options.json ? [] : answers) {
    if (error) complain(printable(error));
    else print(`${printable(path)} is ${isMountPoint ? '' : 'not '}a mount point`);
  }
  return answers.every(({ isMountPoint }) => isMountPoint) ? EXIT.done : EXIT.failed;
}
