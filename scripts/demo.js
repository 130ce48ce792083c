// What `npm start` shows: the real command, on the pods in examples/, in a throw-away namespace.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { fail, fromRoot } from './lib/tasks.js';
import { inPrivateNamespace } from './private-namespace.cjs';

if (!inPrivateNamespace()) fail('The demo mounts over /mnt, so run it with `npm start`.');

const { bindMount, listMounts, mount } = await import('mountwarden');
const ROOT = '/mnt/mountwarden';
const DATA = '/mnt/database';

/** A tmpfs over /mnt takes all that the demo writes. */
async function coverMnt() {
  process.chdir(fromRoot('.'));
  await mount({ source: 'demo', target: '/mnt', type: 'tmpfs', options: ['mode=0755'] });
  if (!fromRoot('.').startsWith('/mnt/')) return;
  // The checkout has just been hidden, but the working directory still leads to it.
  mkdirSync(fromRoot('.'), { recursive: true });
  await bindMount({ source: '/proc/self/cwd', target: fromRoot('.'), recursive: true });
}

function mountwarden(words, input) {
  console.log(`$ ${input ? `echo '${input}' | ` : ''}mountwarden ${words.join(' ')}`);
  const inherited = Object.entries(process.env).filter(
    ([name]) => !name.startsWith('MOUNTWARDEN_'),
  );
  const { status } = spawnSync(process.execPath, [fromRoot('dist/cli/main.js'), ...words], {
    input,
    stdio: ['pipe', 'inherit', 'inherit'],
    env: { ...Object.fromEntries(inherited), MOUNTWARDEN_HOST_PROPAGATION: 'ignore' },
  });
  if (status !== 0) fail(`That command failed, with status ${status}.`);
}

const converge = (manifests, input) =>
  mountwarden(['run', '--once', '--root', ROOT, '--manifests', manifests], input);

/** Where a pod's volume is, by the end of its mount point. */
async function mountPointOf(directory) {
  const mounts = await listMounts({ under: ROOT });
  return mounts.find(({ target }) => target.endsWith(`/${directory}`)).target;
}

await coverMnt();
mkdirSync(DATA, { recursive: true });
console.log('This runs in a mount namespace of its own, and changes nothing on the machine.');

console.log('\n1. Set up the volumes of the pods in examples/\n');
converge('examples');

console.log('\n2. See what is mounted\n');
mountwarden(['mounts', ROOT]);
const secrets = readdirSync(await mountPointOf('credentials')).filter((name) => name[0] !== '.');
console.log(`\nThe secret volume, in memory, holds: ${secrets.join(', ')}`);
writeFileSync(`${await mountPointOf('database-disk')}/table`, 'rows that must survive');
console.log('The database writes a file to its claim.');

console.log('\n3. Tear everything down, by asking for no pods\n');
converge('-', '{kind: List, items: []}');

const mounts = await listMounts({ under: ROOT });
const pods = readdirSync(`${ROOT}/pods`);
console.log(`\nLeft under ${ROOT}: ${mounts.length} mounts, ${pods.length} pod directories.`);
console.log(`Still in ${DATA}/table: "${readFileSync(`${DATA}/table`, 'utf8')}"`);
if (mounts.length + pods.length > 0) fail('Teardown left something behind.');
console.log('\nFor the commands, run: npm start -- --help');
