import { existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { cli, startDaemon } from '../support/cli.js';
import { mountsUnder, needsRoot, plantCanary, scratch, snapshot } from '../support/index.js';
import { localClaim, pod, secret, volumes } from '../support/manager.js';

const NOTHING = { kind: 'List', items: [] };
const web = [pod('web', [volumes.memory(), volumes.secret('tls')]), secret('tls', { key: 'k' })];

const once = (root, objects, args = [], options = {}) =>
  cli(['run', '--once', '--root', root, '--manifests', '-', ...args], {
    input: typeof objects === 'string' ? objects : JSON.stringify(objects),
    ...options,
  });

t.test('sets up and tears down with no exec, and keeps the data of a claim', async (t) => {
  const dir = scratch(t);
  const root = `${dir}/root`;
  mkdirSync(`${dir}/data`);
  const planted = plantCanary(`${dir}/data`);
  const traced = async (objects) => {
    const prefix = [
      'strace',
      '-f',
      '-qq',
      '--seccomp-bpf',
      '-e',
      'trace=execve,execveat',
      '-o',
      `${dir}/trace`,
    ];
    const result = await once(root, objects, [], { prefix });
    t.equal(result.status, 0, result.stderr);
    const programs = readFileSync(`${dir}/trace`, 'utf8').match(/execve(at)?\([^,]*/g);
    t.same(programs, [`execve("${process.execPath}"`]);
    return result;
  };

  const database = [
    pod('db', [volumes.claim('db'), volumes.disk()]),
    ...localClaim('db', `${dir}/data`),
  ];
  const { stdout } = await traced([...web, ...database]);
  t.match(stdout, /^default\/web +secret +secret +ready +\/.*secret$/m);
  t.equal(mountsUnder(root).length, 3);

  await traced(NOTHING);
  t.same(mountsUnder(root), []);
  t.same(readdirSync(`${root}/pods`), []);
  t.strictSame(snapshot(`${dir}/data`), planted);
});

t.test('bad or missing input removes nothing', async (t) => {
  const root = `${scratch(t)}/root`;
  await once(root, web);
  const before = mountsUnder(root);
  t.equal(before.length, 2);
  const results = await Promise.all([
    once(root, ''),
    once(root, 'kind: Pod\nmetadata: {name: a\n'),
    cli(['run', '--once', '--root', root, '--manifests', `${root}-missing`]),
    cli(['run', '--once', '--root', root]),
  ]);
  t.match(results, [
    { status: 2, stderr: /has no objects/ },
    { status: 2, stderr: /standard input:\d/ },
    { status: 2, stderr: /ENOENT/ },
    { status: 1, stderr: /no orphan was removed:\n.*last ran with --manifests/ },
  ]);
  t.same(mountsUnder(root), before);
});

t.test('ends at once on a missing object, and at the timeout on a missing path', async (t) => {
  const dir = scratch(t);
  const [blocked, late] = await Promise.all([
    once(`${dir}/a`, [web[0]], ['--timeout', '20d', '--json']),
    once(
      `${dir}/b`,
      [pod('db', [volumes.claim('db')]), ...localClaim('db', `${dir}/none`)],
      ['--timeout', '1s'],
    ),
  ]);
  t.match(blocked, { status: 1, stderr: /volume secret: SecretNotFound/ });
  t.match(JSON.parse(blocked.stdout).pods[0].volumes, [{ phase: 'ready' }, { phase: 'pending' }]);
  t.match(late, { status: 1, stderr: /timed out after 1s:\n.*volume data: \w+/ });
});

t.test('spares the pods that were applied through the API', async (t) => {
  const root = `${scratch(t)}/root`;
  const daemon = await startDaemon(t, root);
  await daemon.apply(web);
  const { memory } = await daemon.ready('web');
  writeFileSync(`${memory}/state`, 'kept');
  await daemon.stop();

  t.match(await once(root, NOTHING), { status: 0, stdout: /default\/web/ });
  t.match(await once(root, [pod('web', [])]), { status: 2, stderr: /applied through the API/ });
  t.equal(readFileSync(`${memory}/state`, 'utf8'), 'kept');
});

t.test('takes flags from the environment, and refuses a root that is not its own', async (t) => {
  const dir = scratch(t);
  writeFileSync(`${dir}/none.json`, JSON.stringify(NOTHING));
  const env = {
    MOUNTWARDEN_ROOT: `${dir}/a`,
    MOUNTWARDEN_MANIFESTS: `${dir}/none.json`,
    MOUNTWARDEN_ONCE: 'true',
    MOUNTWARDEN_JSON: 'false',
  };
  const results = await Promise.all([
    cli(['run', '--root', `${dir}/b`], { env }),
    cli(['run'], { env: { ...env, MOUNTWARDEN_DETACH_AFTER: '5' } }),
    cli(['run'], { env: { ...env, MOUNTWARDEN_ONCE: 'perhaps' } }),
    cli(['run'], { env: { ...env, MOUNTWARDEN_ROOT: dir } }),
  ]);
  t.match(results, [
    { status: 0, stdout: /^No pods/ },
    { status: 2, stderr: /MOUNTWARDEN_DETACH_AFTER.*duration/ },
    { status: 2, stderr: /MOUNTWARDEN_ONCE must be true or false/ },
    { status: 2, stderr: /not marked as a mountwarden root/ },
  ]);
  t.same([existsSync(`${dir}/a`), existsSync(`${dir}/b`)], [false, true]);
});

t.test('a pod saved from a cluster needs only --without-tokens', async (t) => {
  const saved = `${import.meta.dirname}/../frontends/pods/manifests/fixtures/kubectl-get.yaml`;
  const args = ['run', '--once', '--root', `${scratch(t)}/root`, '--manifests', saved];
  t.match(await cli(args), { status: 1, stderr: /NoTokenProvider: .*--without-tokens/ });
  const { status, stdout } = await cli([...args, '--without-tokens', '--json']);
  t.equal(status, 0);
  t.equal(readFileSync(`${JSON.parse(stdout).pods[0].volumes[0].path}/namespace`, 'utf8'), 'store');
});

t.test('IfPossible gives rro only where the kernel has it', async (t) => {
  const volumeMounts = ['IfPossible', 'Enabled'].map((recursiveReadOnly, at) => ({
    name: 'disk',
    mountPath: `/${at}`,
    readOnly: true,
    recursiveReadOnly,
  }));
  const input = JSON.stringify(
    pod('p', [volumes.disk()], { containers: [{ name: 'c', volumeMounts }] }),
  );
  const recursiveWithout = async (MOUNTWARDEN_WITHOUT) => {
    const args = ['run', '--once', '--json', '--root', `${scratch(t)}/root`, '--manifests', '-'];
    const { stdout } = await cli(args, { input, env: { MOUNTWARDEN_WITHOUT } });
    const { mounts } = JSON.parse(stdout).pods[0].containers[0];
    return mounts.map(({ options }) => options.includes('rro'));
  };
  t.same(await Promise.all(['', 'mount_setattr'].map(recursiveWithout)), [
    [true, true],
    [false, true],
  ]);
});

// Only Linux 6.4 to 6.17 refuses a remount without it, so the call itself is looked at.
t.test('a resize repeats noswap in its remount', needsRoot('noswap'), async (t) => {
  const dir = scratch(t);
  const root = `${dir}/root`;
  const sized = (sizeLimit) => pod('p', [{ name: 'v', emptyDir: { medium: 'Memory', sizeLimit } }]);
  await once(root, sized('1Mi'));
  const hasNoswap = mountsUnder(root)[0].superOptions.includes('noswap');
  const prefix = ['strace', '-fqq', '--seccomp-bpf', '--trace=mount', '-o', `${dir}/trace`];
  await once(root, sized('2Mi'), [], { prefix });
  const [, data] = /MS_REMOUNT[^,]*, "([^"]*)"/.exec(readFileSync(`${dir}/trace`, 'utf8')) ?? [];
  t.equal(data, `${hasNoswap ? 'noswap,' : ''}size=2097152`);
});
