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

/** A wrapper for `inProcess`: a seccomp filter that answers EPERM to these calls, as Docker's can. */
export function refusing(...numbers) {
  const [LOAD, JUMP_IF_EQUAL, RETURN, EPERM, ALLOW] = [0x20, 0x15, 0x06, 0x50001, 0x7fff0000];
  const refusals = numbers.flatMap((number) => [JUMP_IF_EQUAL, 0, 1, number, RETURN, 0, 0, EPERM]);
  const filter = [LOAD, 0, 0, 0, ...refusals, RETURN, 0, 0, ALLOW];
  const prctl = { x64: 157, arm64: 167 }[process.arch];
  const script = `my $filter = pack "(SCCL)*", ${filter.join(',')};
    syscall(${prctl}, 22, 2, pack("S x6 P", ${filter.length / 4}, $filter)) == 0 or die "seccomp: $!";
    exec @ARGV`;
  return ['perl', '-e', script];
}
