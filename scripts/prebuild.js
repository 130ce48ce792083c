// Puts a stripped addon where node-gyp-build looks for one, so that a tarball needs no compiler.
// `prepare` runs it too: npm packs a git dependency without `prepack`, and would compile it twice.
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { ADDON } from './lib/addon.js';
import { build } from './lib/checkout.js';
import { LINUX_ONLY, capture, fail, fromRoot } from './lib/tasks.js';

const isLinux = process.platform === 'linux';
if (!isLinux && process.env.npm_lifecycle_event !== 'prepare') fail(LINUX_ONLY);
await build();
if (!isLinux) process.exit();

const libc = process.report.getReport().header.glibcVersionRuntime ? 'glibc' : 'musl';
const folder = fromRoot('prebuilds', `linux-${process.arch}`);
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });
await capture('strip', ['--strip-unneeded', '-o', join(folder, `mountwarden.${libc}.node`), ADDON]);
