import { createHash, randomBytes } from 'node:crypto';
import {
  lstatSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  readlinkSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';

/** Fills `directory` with data that must survive, and returns its snapshot. */
export function plantCanary(directory) {
  mkdirSync(join(directory, 'nested/empty'), { recursive: true });
  writeFileSync(join(directory, 'canary.txt'), 'must survive\n');
  writeFileSync(join(directory, '.hidden'), '', { mode: 0o600 });
  writeFileSync(join(directory, 'nested/data.bin'), randomBytes(8192));
  symlinkSync('../canary.txt', join(directory, 'nested/link'));
  return snapshot(directory);
}

/** Type, mode, owner and content of everything in a tree, by relative path. Follows no symlink. */
export function snapshot(directory) {
  const entries = new Map();
  // Paths are bytes, since a name need not be UTF-8.
  const top = Buffer.from(directory);
  const visit = (path) => {
    const stats = lstatSync(path);
    const name = path.toString('latin1', top.length + 1) || '.';
    entries.set(name, `${stats.mode.toString(8)} ${stats.uid}:${stats.gid}${content(path, stats)}`);
    if (!stats.isDirectory()) return;
    for (const child of readdirSync(path, 'buffer')) {
      visit(Buffer.concat([path, Buffer.from('/'), child]));
    }
  };
  visit(top);
  return Object.fromEntries(entries);
}

function content(path, stats) {
  if (stats.isSymbolicLink()) return ` -> ${readlinkSync(path, 'latin1')}`;
  if (stats.isFile()) return ` ${createHash('sha256').update(readFileSync(path)).digest('hex')}`;
  return '';
}
