import { execFile } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { mountsUnder } from '../support/index.js';

/** The addon reads MOUNTWARDEN_WITHOUT as it loads, so a fallback takes another run of the file. */
export function againWithout(t, file, features = ['all']) {
  if (process.env.MOUNTWARDEN_WITHOUT) return;
  for (const feature of features) {
    const env = { ...process.env, MOUNTWARDEN_WITHOUT: feature };
    void t.spawn(process.execPath, [file], { env }, `without ${feature}`);
  }
}

export function directory(path) {
  mkdirSync(path, { recursive: true });
  return path;
}

export const targetsUnder = (path, options) =>
  mountsUnder(path, options)
    .map(({ target }) => target)
    .toSorted();

export const topAt = (path) => mountsUnder(path).findLast(({ target }) => target === path);

/**
 * Runs `main(library, ...args)` in a new process, and gives its result once that process has exited
 * and its pipes have closed. `main` is passed as text, so it can use nothing from around it.
 */
export async function inProcess(main, args = [], { wrapper = [], env = {} } = {}) {
  const script = `const library = await import('mountwarden');
    console.log(JSON.stringify(await (${main})(library, ...${JSON.stringify(args)})));`;
  const [command, ...rest] = [...wrapper, process.execPath, '--input-type=module', '-e', script];
  const { stdout } = await promisify(execFile)(command, rest, {
    cwd: join(import.meta.dirname, '../..'),
    env: { ...process.env, ...env },
  });
  return JSON.parse(stdout);
}
