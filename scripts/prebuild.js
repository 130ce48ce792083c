// Puts a stripped addon where node-gyp-build looks for one, so that a tarball needs no compiler.
// Any tarball may get published, so one that needs too new a glibc is never left there.
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { ADDON, adoptAddon } from './lib/addon.js';
import { build } from './lib/checkout.js';
import {
  GLIBC_CEILING,
  buildPortableAddon,
  canBuildPortable,
  needsPastCeiling,
} from './lib/portable-addon.js';
import { LINUX_ONLY, capture, fail, fromRoot, root } from './lib/tasks.js';

const { npm_command: command, npm_config_cache: cache, npm_lifecycle_event: event } = process.env;
const isInstall = event === 'prepare' && command !== 'pack' && command !== 'publish';
// npm packs a git dependency from a clone in its cache, for this machine alone. Without a prebuild
// it would be compiled a second time.
const isGitDependency = isInstall && cache !== undefined && root.startsWith(join(cache, '/'));

const isLinux = process.platform === 'linux';
if (!isLinux && !isInstall) fail(LINUX_ONLY);
const libc = process.report.getReport().header.glibcVersionRuntime ? 'glibc' : 'musl';
const folder = fromRoot('prebuilds', `linux-${process.arch}`);
rmSync(folder, { recursive: true, force: true });

let addon = fromRoot(ADDON);
if (!isInstall && libc === 'glibc' && canBuildPortable()) {
  await build(async () => adoptAddon((addon = await buildPortableAddon())));
} else {
  await build();
}
if (!isLinux) process.exit();

const needs = isGitDependency ? [] : needsPastCeiling(addon);
if (needs.length === 0) {
  mkdirSync(folder, { recursive: true });
  await capture('strip', [
    '--strip-unneeded',
    '-o',
    join(folder, `mountwarden.${libc}.node`),
    addon,
  ]);
} else if (!isInstall) {
  const problem =
    `The addon needs ${needs.join(', ')}, and a prebuild may need only glibc ${GLIBC_CEILING}. ` +
    'With micromamba on the PATH, it is built for that.';
  if (command === 'publish') fail(problem);
  console.error(`${problem} This tarball gets none, so installing it takes a compiler.`);
}
