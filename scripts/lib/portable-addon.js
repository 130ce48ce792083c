// An addon that loads wherever Node's own builds do. Debian's static libstdc++ alone needs a newer
// glibc than they ask for, so the compiler comes from conda-forge too, and not only the sysroot.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { compileAddon, runs } from './addon.js';
import { capture, fromRoot, whenStale } from './tasks.js';

export const GLIBC_CEILING = '2.28';

const FOLDER = 'build/portable';
const TARGET = {
  x64: { platform: 'linux-64', triple: 'x86_64-conda-linux-gnu' },
  arm64: { platform: 'linux-aarch64', triple: 'aarch64-conda-linux-gnu' },
}[process.arch];

/** The versions of glibc that a binary asks for and the ceiling lacks, such as GLIBC_2.36. */
export function needsPastCeiling(path) {
  const names = readFileSync(path, 'latin1').match(/(?<=\0)GLIBC_[\w.]+(?=\0)/g) ?? [];
  const isPast = (name) =>
    name.localeCompare(`GLIBC_${GLIBC_CEILING}`, 'en', { numeric: true }) > 0;
  return [...new Set(names)].filter(isPast);
}

export const canBuildPortable = () => TARGET !== undefined && runs('micromamba');

async function installCompiler() {
  const prefix = fromRoot(FOLDER, 'toolchain');
  const compiler = `${FOLDER}/toolchain/bin/${TARGET.triple}-g++`;
  await whenStale({ inputs: [], outputs: [compiler], stamp: `${FOLDER}/.installed` }, async () => {
    console.error(`Installing a compiler for glibc ${GLIBC_CEILING}…`);
    rmSync(prefix, { recursive: true, force: true });
    const packages = [
      `gxx_impl_${TARGET.platform}=12`,
      `sysroot_${TARGET.platform}=${GLIBC_CEILING}`,
    ];
    const channel = ['--override-channels', '-c', 'conda-forge'];
    await capture('micromamba', ['create', '-y', '-p', prefix, ...channel, ...packages]);
    // It would have the addon search this folder for libraries, on every user's machine.
    const specs = (await capture(fromRoot(compiler), ['-print-file-name=specs'])).trim();
    writeFileSync(specs, readFileSync(specs, 'utf8').replaceAll(`-rpath ${prefix}/lib`, ''));
  });
  return fromRoot(compiler);
}

/** Builds it if it is stale, and gives its path. */
export async function buildPortableAddon() {
  const addon = `${FOLDER}/build/Release/mountwarden.node`;
  const files = {
    inputs: ['native', 'CMakeLists.txt'],
    outputs: [addon],
    stamp: `${FOLDER}/.stamp`,
  };
  await whenStale(files, async () => {
    const compiler = await installCompiler();
    await compileAddon('--out', fromRoot(FOLDER, 'build'), `--CDCMAKE_CXX_COMPILER=${compiler}`);
  });
  return fromRoot(addon);
}
