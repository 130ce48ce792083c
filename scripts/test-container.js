// `npm run test:container [-- FILES]`: builds deploy/Dockerfile with podman, and runs test/container/
// against the image. scripts/lab/container.sh lists what it needs. MOUNTWARDEN_IMAGES names the
// folder that keeps the base images and the layers between runs.
import { execFileSync, spawnSync } from 'node:child_process';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { build } from './lib/checkout.js';
import { filesIn, fromRoot, root } from './lib/tasks.js';

const images = process.env.MOUNTWARDEN_IMAGES ?? join(homedir(), '.cache/mountwarden/images');
const npmSetting = (key) => execFileSync('npm', ['config', 'get', key]).toString().trim();

function inLab(...command) {
  const { status } = spawnSync(fromRoot('scripts/lab/container.sh'), [images, ...command], {
    cwd: root,
    stdio: 'inherit',
    env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` },
  });
  if (status !== 0) process.exit(status ?? 1);
}

await build();
// The lab has no network, so the packages come from the cache that `npm ci` filled.
inLab(
  'podman',
  'build',
  '--file=deploy/Dockerfile',
  '--tag=localhost/mountwarden:test',
  '--network=host',
  '--pull=never',
  '--build-arg=BUILD_IMAGE=localhost/build:1',
  '--build-arg=BASE_IMAGE=localhost/base:1',
  `--build-arg=NPM_FLAGS=--offline --cache=/npm-cache --registry=${npmSetting('registry')}`,
  `--volume=${npmSetting('cache')}:/npm-cache`,
  '.',
);

const named = process.argv.slice(2);
const files =
  named.length > 0 ? named : filesIn('test/container').filter((file) => file.endsWith('.test.js'));
inLab(process.execPath, 'scripts/test.js', '--jobs=1', '--timeout=600', '--exclude=none', ...files);
