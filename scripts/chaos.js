// `npm run chaos [-- --kills N --lifetimes N --seed N]`
import { spawnSync } from 'node:child_process';
import { build } from './lib/checkout.js';
import { root } from './lib/tasks.js';

await build();
const args = ['test/chaos/chaos.test.js', ...process.argv.slice(2)];
process.exitCode = spawnSync(process.execPath, args, { cwd: root, stdio: 'inherit' }).status ?? 1;
