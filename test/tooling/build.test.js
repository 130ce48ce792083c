import { spawnSync } from 'node:child_process';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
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
