import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { run } from './processes.js';

// With these, mount(8) and umount(8) run no helper and never stat a path, which might hang.
export const PLAIN = ['--no-mtab', '--internal-only', '--no-canonicalize'];

const decode = (field) =>
  field.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));

function parseLine(line) {
  const fields = line.split(' ');
  const separator = fields.indexOf('-', 6);
  return {
    id: Number(fields[0]),
    parentId: Number(fields[1]),
    device: fields[2],
    root: decode(fields[3]),
    target: decode(fields[4]),
    options: fields[5].split(','),
    propagation: fields.slice(6, separator),
    type: fields[separator + 1],
    source: decode(fields[separator + 2]),
    superOptions: fields[separator + 3].split(','),
  };
}

/** The mounts at or below `path`, in the table's order. It never touches the path itself. */
export function mountsUnder(path, { pid = 'self' } = {}) {
  const prefix = path.endsWith('/') ? path : `${path}/`;
  const lines = readFileSync(`/proc/${pid}/mountinfo`, 'utf8').split('\n').filter(Boolean);
  return lines.map(parseLine).filter(({ target }) => `${target}/`.startsWith(prefix));
}

export function isMounted(path) {
  return mountsUnder(path).some(({ target }) => target === path);
}

/** The whole table as findmnt(8) reads it. */
export function findmnt(columns = 'ID,TARGET,SOURCE,FSTYPE,OPTIONS') {
  return JSON.parse(run('findmnt', ['--json', '--list', '--output', columns])).filesystems;
}

/** Makes a directory to mount on, without a stat of one that is already mounted and may hang. */
export function makeMountPoint(target) {
  if (!isMounted(target)) mkdirSync(target, { recursive: true });
}

export function mountTmpfs(target, { options = [], source = 'tmpfs' } = {}) {
  makeMountPoint(target);
  run('mount', [...PLAIN, '-t', 'tmpfs', '-o', ['rw', ...options].join(','), source, target]);
  return target;
}

export function bind(source, target, { recursive = false, readOnly = false } = {}) {
  if (statSync(source).isDirectory()) {
    makeMountPoint(target);
  } else if (!existsSync(target)) {
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, '');
  }
  const options = [recursive ? 'rbind' : 'bind', ...(readOnly ? ['ro'] : [])];
  run('mount', [...PLAIN, '-o', options.join(','), source, target]);
  return target;
}

export function umount(target, { lazy = false } = {}) {
  run('umount', [...PLAIN, ...(lazy ? ['--lazy'] : []), target]);
}
