// What the build scripts share. It runs before any dependency is installed, and writes only to
// standard error, which leaves standard output to the command that the build is for.
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';

export const root = resolve(import.meta.dirname, '../..');
export const fromRoot = (...parts) => join(root, ...parts);
export const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));

export const LINUX_ONLY = `mountwarden works only on Linux, and this is ${process.platform}.`;

export function fail(message) {
  console.error(message);
  process.exit(1);
}

/** Runs a program in the package's root. Resolves to its output, or rejects with it. */
export function capture(command, args) {
  return new Promise((done, reject) => {
    const child = spawn(command, args, { cwd: root, stdio: ['ignore', 'pipe', 'pipe'] });
    let output = '';
    child.stdout.on('data', (chunk) => (output += chunk));
    child.stderr.on('data', (chunk) => (output += chunk));
    child.on('error', (error) => reject(new Error(`Cannot run ${command}: ${error.code}`)));
    child.on('close', (status) => {
      if (status === 0) done(output);
      else reject(new Error(`${output}Failed: ${command} ${args.join(' ')}`));
    });
  });
}

/** The script behind a dependency's command, wherever the package manager put it. */
export function binOf(name, command = name) {
  const manifest = createRequire(import.meta.url)
    .resolve.paths(name)
    .map((folder) => join(folder, name, 'package.json'))
    .find((path) => existsSync(path));
  if (!manifest) throw new Error(`${name} is not installed. Run npm install.`);
  const { bin } = readJson(manifest);
  return resolve(manifest, '..', typeof bin === 'string' ? bin : bin[command]);
}

/** The files at or below a path in the package, relative to its root. */
export function filesIn(path) {
  const stats = statSync(fromRoot(path), { throwIfNoEntry: false });
  if (!stats) return [];
  if (!stats.isDirectory()) return [path];
  return readdirSync(fromRoot(path)).flatMap((name) => filesIn(join(path, name)));
}

function fingerprint(paths) {
  const hash = createHash('sha256');
  for (const file of paths.flatMap(filesIn)) {
    const { size, mtimeMs } = statSync(fromRoot(file));
    hash.update(`${file}\0${size}\0${mtimeMs}\0`);
  }
  return hash.digest('hex');
}

/** Calls `make` unless inputs and outputs are as they were when it last succeeded. */
export async function whenStale({ inputs, outputs, stamp }, make) {
  const file = fromRoot(stamp);
  // Taken first, so that an edit made during the build is seen by the next one.
  const before = fingerprint(inputs);
  if (existsSync(file) && readFileSync(file, 'utf8') === before + fingerprint(outputs)) return;
  rmSync(file, { force: true });
  await make();
  writeFileSync(file, before + fingerprint(outputs));
}
