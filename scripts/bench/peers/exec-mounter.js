// How a Node program mounts without an addon: util-linux through child_process.
import { execFile } from 'node:child_process';
import { rmdir } from 'node:fs/promises';
import { promisify } from 'node:util';
import { MountNamespace } from '../../../dist/mount/namespace.js';
import { isWithin } from '../../../dist/base/paths.js';
import { open, realPath } from '../../../dist/mount/steps.js';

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

async function unmount(path) {
  await execute('umount', ['--no-mtab', path]);
}

async function cleanupMountPoint(path) {
  await unmount(path);
  await rmdir(path);
}

export const execMounter = { isMountPoint, listMounts, mountRefs, mount, cleanupMountPoint };

/**
 * A namespace whose mounts and unmounts each run one program, as the kubelet's do. Every other
 * step stays a system call, which is the comparison that favours exec most.
 */
export class ExecNamespace extends MountNamespace {
  constructor() {
    super(null);
  }

  async run(batch, options) {
    const at = batch.findIndex(([name]) => name === 'mount' || name === 'unmount');
    if (at < 0) return super.run(batch, options);
    const results = await super.run([...batch.slice(0, at), realPath], options);
    const here = results.pop();
    const [name, , ...parameters] = batch[at];
    if (name === 'mount') {
      const [source, type, , data] = parameters;
      await mount({ source, type, target: here, options: data ? [data] : [] });
    } else await unmount(`${here}/${parameters[0]}`);
    const [, ...rest] = await this.run([open(here), ...batch.slice(at + 1)], options);
    return [...results, name === 'mount' || 'unmounted', ...rest];
  }
}
