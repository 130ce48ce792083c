import fs from 'node:fs';
import t from 'tap';
import { bind, deadMount, hungMount, mountTmpfs, needsRoot, scratch } from '../support/index.js';
import { runExample } from './helpers.js';

t.test('passes a writable mount, through a symlink too', async (t) => {
  const dir = scratch(t);
  mountTmpfs(`${dir}/data`);
  bind(mountTmpfs(`${dir}/other`), `${dir}/data/inner`, { readOnly: true });
  fs.symlinkSync('data', `${dir}/link`);
  t.same(await runExample(t, 'mount-check.js', `${dir}/data`, `${dir}/link`), {
    status: 0,
    output: `${dir}/data: ok\n${dir}/link: ok\n`,
  });
});

t.test('names what is wrong with each path', needsRoot('FUSE'), async (t) => {
  const dir = scratch(t);
  // Each is named after what should be said of it.
  fs.mkdirSync(`${dir}/not-mounted`);
  bind(mountTmpfs(`${dir}/source`), `${dir}/read-only`, { readOnly: true });
  deadMount(t, `${dir}/dead`);
  hungMount(t, `${dir}/unresponsive`);
  const states = ['missing', 'not-mounted', 'read-only', 'dead', 'unresponsive'];
  t.same(await runExample(t, 'mount-check.js', ...states.map((state) => `${dir}/${state}`)), {
    status: 1,
    output: states.map((state) => `${dir}/${state}: ${state}\n`).join(''),
  });
});
