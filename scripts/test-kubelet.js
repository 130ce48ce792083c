// `npm run test:kubelet [-- FILES]`: runs test/kubelet/ beside a real kubelet, one file at a time.
// scripts/lab/node.sh lists what it needs, and what the tests find in their environment.
import { spawnSync } from 'node:child_process';
import { build } from './lib/checkout.js';
import { filesIn, fromRoot, root } from './lib/tasks.js';

await build();
const named = process.argv.slice(2);
const files =
  named.length > 0 ? named : filesIn('test/kubelet').filter((file) => file.endsWith('.test.js'));
const tap = ['scripts/test.js', '--jobs=1', '--timeout=300', '--exclude=none', ...files];
const { status } = spawnSync(fromRoot('scripts/lab/node.sh'), [process.execPath, ...tap], {
  cwd: root,
  stdio: 'inherit',
  env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` },
});
process.exitCode = status ?? 1;
