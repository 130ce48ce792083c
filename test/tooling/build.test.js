import { spawnSync } from 'node:child_process';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { scratch } from '../support/index.js';

/** A copy of the scripts in a package with nothing else: no source, addon or dependency. */
function barePackage(t) {
  const root = scratch(t);
  for (const path of ['scripts', 'package.json']) {
    cpSync(join(import.meta.dirname, '../..', path), join(root, path), { recursive: true });
  }
  return root;
}

const node = (args, env) => spawnSync(process.execPath, args, { env, encoding: 'utf8' });

t.test('an install with no prebuild and no compiler names the packages', async (t) => {
  const root = barePackage(t);
  const { status, stderr } = node([`${root}/scripts/install.js`], { PATH: root });
  t.equal(status, 1);
  t.match(stderr, 'Missing: a C++20 compiler, cmake, make');
  t.match(stderr, 'apt-get install g++ cmake make');
});

t.test('an install on another system says so and compiles nothing', async (t) => {
  const root = barePackage(t);
  const onMac = 'data:text/javascript,Object.defineProperty(process,"platform",{value:"darwin"})';
  const { status, stderr } = node(['--import', onMac, `${root}/scripts/install.js`], {});
  t.equal(status, 0);
  t.match(stderr, /^mountwarden works only on Linux, and this is darwin\..*\n$/);
});

t.test('no prebuild is left that needs a glibc past the ceiling', async (t) => {
  const root = barePackage(t);
  // The addon stands in for what a system's own compiler makes, and nothing is built.
  writeFileSync(`${root}/scripts/lib/checkout.js`, 'export const build = () => {};');
  mkdirSync(`${root}/build/Release`, { recursive: true });
  writeFileSync(`${root}/strip`, '#!/bin/sh\necho > "$3"', { mode: 0o755 });
  symlinkSync('/bin/sh', `${root}/sh`);
  function prepare(command, version, cache = '/elsewhere') {
    writeFileSync(`${root}/build/Release/mountwarden.node`, `\0GLIBC_2.3.4\0GLIBC_${version}\0`);
    const npm = { npm_lifecycle_event: 'prepare', npm_command: command, npm_config_cache: cache };
    const { status } = node([`${root}/scripts/prebuild.js`], { PATH: root, ...npm });
    return [status, existsSync(`${root}/prebuilds/linux-${process.arch}`)];
  }
  t.same(prepare('publish', '2.28'), [0, true]);
  t.same(prepare('publish', '2.29'), [1, false]);
  t.same(prepare('pack', 'ABI_DT_RELR'), [0, false]);
  t.same(prepare('install', '2.36'), [0, false]);
  t.same(prepare('install', '2.36', dirname(root)), [0, true], 'but for a git dependency');
});

t.test('a build step runs only when it is stale', async (t) => {
  const root = barePackage(t);
  const { whenStale } = await import(`${root}/scripts/lib/tasks.js`);
  const files = { inputs: ['in'], outputs: ['out'], stamp: 'stamp' };
  const edit = (text) => writeFileSync(`${root}/in`, text);
  async function builds(meanwhile = () => {}) {
    let built = false;
    await whenStale(files, () => {
      built = true;
      writeFileSync(`${root}/out`, readFileSync(`${root}/in`));
      meanwhile();
    });
    return built;
  }

  edit('a');
  t.ok(await builds(), 'the first time');
  t.notOk(await builds(), 'not when nothing changed');
  rmSync(`${root}/out`);
  t.ok(await builds(), 'after the output is lost');
  edit('ab');
  t.ok(await builds(() => edit('abc')), 'after an edit');
  t.ok(await builds(), 'after an edit made during the last build');
  edit('abcd');
  await t.rejects(builds(() => readFileSync(`${root}/missing`)));
  t.ok(await builds(), 'after a failure');
});
