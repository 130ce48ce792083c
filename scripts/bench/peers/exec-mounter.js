// How a Node program mounts without an addon: util-linux through child_process.
import { execFile } from 'node:child_process';
import { rmdir } from 'node:fs/promises';
import { promisify } from 'node:util';
import { MNT } from '../../../dist/mount/flags.js';
import { isWithin } from '../../../dist/mount/paths.js';
import { locate } from '../../../dist/mount/steps.js';

const execute = promisify(execFile);
/** mountpoint(1) gives this status for a plain directory. */
const NOT_A_MOUNT_POINT = 32;

async function isMountPoint(path) {
  try {
    await execute('mountpoint', ['--quiet', path]);
    return true;
  } catch (error) {
    if (error.code === NOT_A_MOUNT_POINT) return false;
    throw error;
  }
}

async function listMounts({ under = '/' } = {}) {
  const columns = 'ID,MAJ:MIN,FSROOT,TARGET,FSTYPE,OPTIONS';
  const { stdout } = await execute('findmnt', ['--json', '--list', '--output', columns], {
    maxBuffer: 2 ** 28,
  });
  return JSON.parse(stdout).filesystems.filter(({ target }) => isWithin(target, under));
}

/** For a path that is a mount point. */
async function mountRefs(path) {
  const mounts = await listMounts();
  const own = mounts.findLast(({ target }) => target === path);
  return mounts.filter(
    (other) =>
      other !== own && other['maj:min'] === own['maj:min'] && isWithin(other.fsroot, own.fsroot),
  );
}

async function mount({ source, target, type, options = [] }) {
  const flags = options.length > 0 ? ['-o', options.join(',')] : [];
  await execute('mount', ['--no-mtab', '-t', type, ...flags, source, target]);
}

async function unmount(path, { detach } = {}) {
  await execute('umount', ['--no-mtab', ...(detach ? ['--lazy'] : []), path]);
}

async function cleanupMountPoint(path) {
  await unmount(path);
  await rmdir(path);
}

export const execMounter = { isMountPoint, listMounts, mountRefs, mount, cleanupMountPoint };

async function topOf(place) {
  const [top] = await place.parent.run([locate(place.name)]);
  return top;
}

/**
 * The same as a MountDriver. Like the kubelet, it runs one program for each mount or unmount and
 * checks by a system call, which is the comparison that favours exec most.
 */
export const execDriver = {
  async mount(target, request) {
    await mount({ ...request, target: target.path });
    return (await topOf(target)).mountId;
  },
  bind() {
    throw new Error('The exec-based driver makes no binds, since no benchmark pod has one');
  },
  async unmount(target, mountId, flags) {
    const top = await topOf(target);
    if (!top.isMountPoint) return 'absent';
    if (top.mountId !== mountId) return 'covered';
    await unmount(target.path, { detach: (flags & MNT.DETACH) !== 0 });
    return 'unmounted';
  },
};
