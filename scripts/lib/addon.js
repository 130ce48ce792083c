import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { binOf, capture, fromRoot, root, whenStale } from './tasks.js';

export const ADDON = 'build/Release/mountwarden.node';

export const runs = (command) => spawnSync('sh', ['-c', `${command} --version`]).status === 0;

function requireToolchain() {
  const tools = {
    'a C++20 compiler': [process.env.CXX ?? 'g++', 'clang++'],
    cmake: ['cmake'],
    make: ['make', 'ninja'],
  };
  const missing = Object.keys(tools).filter((name) => !tools[name].some(runs));
  if (missing.length === 0) return;
  throw new Error(
    [
      `Cannot build mountwarden's addon. Missing: ${missing.join(', ')}.`,
      '  Debian, Ubuntu:  apt-get install g++ cmake make',
      '  Fedora, RHEL:    dnf install gcc-c++ libstdc++-static cmake make',
      '  Alpine:          apk add g++ cmake make linux-headers',
    ].join('\n'),
  );
}

/** CMake's cache is of no use after a failed configuration, or once the folder has moved. */
function isConfigured() {
  const cache = fromRoot('build/CMakeCache.txt');
  return (
    ['build/Makefile', 'build/build.ninja'].some((file) => existsSync(fromRoot(file))) &&
    existsSync(cache) &&
    readFileSync(cache, 'utf8').includes(`CMAKE_HOME_DIRECTORY:INTERNAL=${root}\n`)
  );
}

const cmakeJs = (...args) =>
  capture(process.execPath, [binOf('cmake-js'), '--log-level=error', ...args]);

/** Writes the build files, and the compile_commands.json that clang-tidy reads. */
export async function configureAddon() {
  requireToolchain();
  if (isConfigured()) return;
  rmSync(fromRoot('build/CMakeCache.txt'), { force: true });
  await cmakeJs('configure');
}

export async function compileAddon(...args) {
  requireToolchain();
  console.error('Compiling the addon…');
  const output = await cmakeJs('build', '--parallel', String(availableParallelism()), ...args);
  if (output.includes('warning:')) console.error(output);
}

const FILES = { inputs: ['native', 'CMakeLists.txt'], outputs: [ADDON], stamp: 'build/.stamp' };

export function buildAddon() {
  return whenStale(FILES, async () => {
    await configureAddon();
    await compileAddon();
  });
}

/** Spares a second compilation of the same sources. */
export function adoptAddon(path) {
  return whenStale(FILES, () => {
    mkdirSync(fromRoot(ADDON, '..'), { recursive: true });
    // A new file, since a running process may have the old one mapped.
    rmSync(fromRoot(ADDON), { force: true });
    copyFileSync(path, fromRoot(ADDON));
  });
}
