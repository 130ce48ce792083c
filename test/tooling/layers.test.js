import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { scratch } from '../support/index.js';

function check(t, files) {
  const src = scratch(t);
  for (const [name, text] of files) {
    mkdirSync(dirname(join(src, name)), { recursive: true });
    writeFileSync(join(src, name), text);
  }
  const script = join(import.meta.dirname, '../../scripts/check-layers.js');
  return spawnSync(process.execPath, [script, src], { encoding: 'utf8' });
}

t.test('accepts imports that point down', async (t) => {
  const { status, stderr } = check(t, [
    ['index.ts', "export * from './mount/a.js';"],
    ['volumes.ts', "export * from './frontends/pods/a.js';"],
    ['cli/deep/a.ts', "import '../b.js'; import '../../store/a.js'; import 'commander';"],
    ['mount/a.ts', "import 'node:os'; require('node-gyp-build'); // import '../cli/a.js'"],
  ]);
  t.strictSame({ status, stderr }, { status: 0, stderr: '' });
});

t.test('names each import that breaks a rule', async (t) => {
  const cases = [
    ['store/up.ts', "import { a } from '../block/a.js';", 'block is above store'],
    ['store/type.ts', "type A = import('../cli/a.js').A;", 'cli is above store'],
    ['store/lazy.ts', "await import('../cli/a.js');", 'cli is above store'],
    ['daemon/row.ts', "export * from '../doctor/a.js';", 'on one row'],
    ['cli/entry.ts', "import '../index.js';", 'index.ts is above cli'],
    ['cli/self.ts', "import 'mountwarden/volumes';", 'its own entries'],
    ['block/addon.ts', "createRequire(import.meta.url)('node-gyp-build');", 'only mount/'],
    ['block/binary.ts', "require('../../build/Release/mountwarden.node');", 'only mount/'],
    ['index.ts', "export * from './store/a.js';", 'may import only mount/'],
    ['mount/heavy.ts', "import 'zod';", 'no package but node-gyp-build'],
    ['base/heavy.ts', "import 'zod';", 'no package but node-gyp-build'],
    ['core/a.ts', "import './deep/b.js';", 'core/a.ts → core/deep/b.ts → core/a.ts'],
    ['core/deep/b.ts', "import type { A } from '../a.js'; import '../../cli/a.js';", 'above core'],
    ['utils/a.ts', '', 'utils is in no layer'],
  ];
  const { status, stderr } = check(t, cases);
  t.equal(status, 1);
  for (const [file, , reason] of cases) t.match(stderr, new RegExp(`^${file}:.*${reason}`, 'm'));
});
