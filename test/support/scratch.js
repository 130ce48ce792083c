import { chmodSync, mkdirSync, mkdtempSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PLAIN, bind, isMounted, mountTmpfs, mountsUnder, umount } from './mounts.js';
import { cleanUp, run } from './processes.js';

/**
 * An empty directory, by its real path. Its parent is a mount of its own, so that one lazy unmount
 * takes away whatever the test leaves inside, hung or busy, without a look at any of it.
 */
export function scratch(t, { disk = false, shared = false } = {}) {
  // /tmp is often a tmpfs. /var/tmp has to survive a reboot.
  const base = mkdtempSync(join(realpathSync(disk ? '/var/tmp' : tmpdir()), 'mw-'));
  cleanUp(t, () => discard(base));
  chmodSync(base, 0o755);

  if (disk) bind(base, base);
  else mountTmpfs(base, { options: ['mode=755'], source: 'scratch' });
  run('mount', [...PLAIN, shared ? '--make-rshared' : '--make-rprivate', base]);

  const directory = join(base, 's');
  mkdirSync(directory);
  return directory;
}

function discard(base) {
  while (isMounted(base)) {
    // Otherwise the unmount would travel to peers in other scratch folders.
    run('mount', [...PLAIN, '--make-rprivate', base]);
    umount(base, { lazy: true });
  }
  const [left] = mountsUnder(base);
  if (left) throw new Error(`Not deleting ${base}: ${left.target} is still mounted`);
  run('rm', ['-rf', '--one-file-system', base]);
}
