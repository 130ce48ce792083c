import * as fs from 'node:fs';
import t from 'tap';
import { cli, startDaemon } from '../support/cli.js';
import {
  holdNamespaceCopy,
  mountTmpfs,
  mountsUnder,
  needsRoot,
  run,
  scratch,
} from '../support/index.js';
import { localClaim, pod, secret, volumes } from '../support/manager.js';

const AUTO = { MOUNTWARDEN_HOST_PROPAGATION: 'auto' };

/** As a runtime starts a container's command: as init of new namespaces, after `prepare`. */
const inContainer = (prepare = ':') => ({
  env: { ...AUTO, container: 'test' },
  prefix: [
    'unshare',
    '-mpf',
    '--kill-child',
    '--propagation=unchanged',
    'sh',
    '-c',
    `${prepare} && mount --make-rprivate /proc && mount -t proc proc /proc && exec "$@"`,
    'sh',
  ],
});

t.test('--mount-namespace keeps the root, the socket and the secrets over there', async (t) => {
  const dir = scratch(t);
  const host = await holdNamespaceCopy(t);
  // From here on, the path means something else to the daemon than to the host.
  mountTmpfs(dir);
  fs.mkdirSync(`${dir}/only-here`);
  const root = `${dir}/root`;
  const onHost = (path) => `/proc/${host.pid}/root${path}`;
  const there = ['--mount-namespace', host.namespace];
  const daemon = await startDaemon(t, root, there, {
    env: AUTO,
    socket: onHost(`${root}/mountwarden.sock`),
  });

  const input = JSON.stringify([pod('web', [volumes.secret('tls')]), secret('tls', { key: 'k' })]);
  t.match(await cli(['apply', '--root', root, ...there, '-f', '-'], { input }), { status: 0 });
  t.equal(fs.readFileSync(onHost(`${(await daemon.ready('web')).secret}/key`), 'utf8'), 'k');
  t.equal(mountsUnder(root, { pid: host.pid }).length, 2);
  t.same(fs.readdirSync(dir), ['only-here']);

  await daemon.apply(pod('db', [volumes.claim('db')]), localClaim('db', `${dir}/only-here`));
  await daemon.until(({ pods }) =>
    pods.some((each) => each.volumes[0].reason === 'LocalPathNotFound'),
  );
  t.equal(await daemon.stop(), 0);
  t.notOk(fs.existsSync(daemon.socket));
  t.notMatch(daemon.stderr, /IsolatedRoot/);
});

t.test('a private namespace gets a warning, or a refusal on request', async (t) => {
  const dir = scratch(t);
  const once = (name, ...args) =>
    cli(['run', '--once', '--root', `${dir}/${name}`, ...args], { env: AUTO });
  t.match(
    await Promise.all([
      once('a'),
      once('b', '--host-propagation', 'require'),
      once('c', '--host-propagation', 'ignore'),
    ]),
    [
      { status: 0, stderr: /IsolatedRoot.*private mount/ },
      { status: 2, stderr: /can't reach the host/ },
      { status: 0, stderr: /^$/ },
    ],
  );
  t.same(fs.readdirSync(dir), ['a', 'c']);
});

t.test(
  'a container is refused a root whose mounts would stay inside',
  needsRoot('a new /proc'),
  async (t) => {
    const [shared, unshared] = [scratch(t, { shared: true }), scratch(t)];
    const once = (dir, prepare) =>
      cli(['run', '--once', '--root', `${dir}/root`], inContainer(prepare));
    const mountOf = (dir) => run('findmnt', ['-no', 'TARGET', '-T', dir]).trim();
    t.match(await once(unshared), { status: 2, stderr: /private mount.*rshared/ });
    t.match(await once(shared, `mount --make-slave ${mountOf(shared)}`), {
      status: 2,
      stderr: /slave mount/,
    });
    // What a runtime makes of rshared when the source is private.
    t.match(await once(unshared, `mount --make-shared ${mountOf(unshared)}`), {
      status: 2,
      stderr: /copied nowhere/,
    });
    t.match(await once(shared), { status: 0, stderr: /^$/ });
    t.same(mountsUnder(`${shared}/root`), []);
  },
);

t.test(
  "a source on a container's own filesystem is refused",
  needsRoot('a new /proc'),
  async (t) => {
    const dir = scratch(t, { shared: true });
    fs.mkdirSync(`${dir}/data`);
    const daemon = await startDaemon(t, `${dir}/root`, [], inContainer());
    await daemon.apply(
      pod('good', [volumes.claim('good')]),
      localClaim('good', `${dir}/data`),
      pod('bad', [{ name: 'etc', hostPath: { path: '/etc', type: 'Directory' } }]),
    );
    const { data } = await daemon.ready('good');
    t.equal(mountsUnder(data).length, 1, 'the mount has come out of the container');
    await daemon.until(({ pods }) =>
      pods.some((each) => each.volumes[0].reason === 'SourceInsideContainer'),
    );
  },
);
