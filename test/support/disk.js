import { spawn } from 'node:child_process';
import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PLAIN, makeMountPoint } from './mounts.js';
import { cleanUp, run } from './processes.js';
import { scratch } from './scratch.js';

/** Sizes that each mkfs accepts. Images are sparse. */
const DEFAULT_MIB = { blank: 64, ext4: 64, btrfs: 128, xfs: 320 };

/**
 * Detaches an image's loop devices if the test is killed, when no clean-up of its own can run.
 * The watcher is in the test's namespace, so the image's path stays good for it.
 */
export function detachIfKilled(t, image) {
  const script = 'read _; losetup -nO NAME --associated "$0" | xargs -r losetup --detach';
  const watcher = spawn('sh', ['-c', script, image], {
    stdio: ['pipe', 'ignore', 'ignore'],
    cwd: '/',
    detached: true,
  });
  watcher.unref();
  watcher.stdin.unref();
  cleanUp(t, () => watcher.kill('SIGKILL'));
}

/** DISK: an image on a loop device, mounted if `at` is given. */
export function disk(t, { type = 'ext4', sizeMiB = DEFAULT_MIB[type], at, mkfsArgs = [] } = {}) {
  if (!Object.hasOwn(DEFAULT_MIB, type)) throw new TypeError(`Unknown disk type ${type}`);
  const image = join(scratch(t), 'disk.img');
  writeFileSync(image, '');
  truncateSync(image, sizeMiB * 2 ** 20);
  if (type !== 'blank') run(`mkfs.${type}`, ['-q', ...mkfsArgs, image]);

  detachIfKilled(t, image);
  const device = run('losetup', ['--find', '--show', image]).trim();
  // Loop devices are machine-wide: if the test detached this one, its number may be another's by
  // now. One that is still mounted is released by the kernel with its last mount.
  const detach = cleanUp(t, () => {
    const attached = run('losetup', ['--noheadings', '--output=NAME', '--associated', image]);
    for (const name of attached.split('\n').filter(Boolean)) run('losetup', ['--detach', name]);
  });

  function mount(target, { options = [] } = {}) {
    makeMountPoint(target);
    const typeArgs = type === 'blank' ? [] : ['-t', type];
    run('mount', [...PLAIN, ...typeArgs, '-o', ['rw', ...options].join(','), device, target]);
    return target;
  }

  if (at) mount(at);
  return { device, image, path: at, mount, detach };
}
