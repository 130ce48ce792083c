import './isolate.cjs';
import { readFileSync } from 'node:fs';

/** False in a user namespace, where the uid is 0 too. Only the first one maps every id. */
export const isRealRoot =
  process.geteuid() === 0 &&
  /^\s*0\s+0\s+4294967295$/m.test(readFileSync('/proc/self/uid_map', 'utf8'));

/** tap options that skip a test, by name, where it has only a user namespace. */
export function needsRoot(what) {
  return isRealRoot ? {} : { skip: `needs root: ${what}` };
}
