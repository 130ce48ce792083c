import fs from 'node:fs';
import t from 'tap';
import { eventually, mountsUnder, scratch } from '../support/index.js';
import {
  IMAGE,
  PATIENCE,
  apply,
  argumentsOf,
  makeHost,
  podOf,
  runContainer,
  startDaemon,
} from './helpers.js';

const PRIVILEGED = ['--privileged', '--network=none'];

t.test("a root whose mounts can't reach the host is refused, with the cause", async (t) => {
  const shared = makeHost(t).root;
  const unshared = makeHost(t, { shared: false }).root;
  const cases = [
    ['no bind', shared, undefined, /on the container's own filesystem/],
    ['a plain bind', shared, 'rprivate', /which is a private mount/],
    ['an rslave bind', shared, 'rslave', /which is a slave mount/],
    ['an rshared bind of a private mount', unshared, 'rshared', /copied nowhere/],
  ];
  for (const [name, root, propagation, cause] of cases) {
    const volume = propagation ? [`--volume=${root}:${root}:${propagation}`] : [];
    const { status, stderr } = runContainer(
      ...PRIVILEGED,
      ...volume,
      IMAGE,
      'run',
      `--root=${root}`,
    );
    t.equal(status, 2, name);
    t.match(stderr, cause);
    t.match(stderr, /can't reach the host.*:rshared.*--mount-namespace/, 'with both remedies');
    t.same(mountsUnder(root), []);
  }
});

t.test('--mount-namespace without --pid=host names the container, and is refused', async (t) => {
  const host = makeHost(t);
  const args = argumentsOf('host-namespace', host).filter((each) => each !== '--pid=host');
  const { status, stderr } = runContainer(...args, IMAGE);
  t.equal(status, 2);
  t.match(stderr, /can't reach the host.*--pid=host/);
});

t.test('a container that is not privileged is told so', async (t) => {
  const host = makeHost(t);
  const runOnce = (service, ...dropped) => {
    const isKept = (each) => !['--privileged=true', ...dropped].includes(each);
    return runContainer(...argumentsOf(service, host).filter(isKept), IMAGE, 'run', '--once');
  };
  const stderr = /without CAP_SYS_ADMIN.*--privileged/;
  t.match(runOnce('host-namespace'), { status: 2, stderr });
  t.match(runOnce('shared-root', '--pid=host'), { status: 2, stderr });
  t.match(runOnce('shared-root'), { stderr }, "a warning, where it can't look at the host's init");
});

/** Gives the status of a hostPath volume, once it is ready or has a cause not to be. */
async function tryHostPath(host, name, path) {
  const volumes = [{ name: 'v', hostPath: { path, type: 'Directory' } }];
  apply(
    host,
    [{ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: { volumes } }],
    '--no-wait',
  );
  return eventually(() => {
    const [volume] = podOf(host, name).volumes;
    return (volume.phase === 'ready' || volume.attempts > 0) && volume;
  }, PATIENCE);
}

t.test("with a shared root, a source that is only the container's is refused", async (t) => {
  const host = makeHost(t);
  await startDaemon(t, host, argumentsOf('shared-root', host));
  t.match(await tryHostPath(host, 'image', '/opt/mountwarden'), {
    reason: 'SourceInsideContainer',
  });
  t.match(await tryHostPath(host, 'unbound', scratch(t)), { reason: 'SourceInsideContainer' });
  t.match(await tryHostPath(host, 'bound', host.sources), { phase: 'ready' });
});

t.test("in the host's namespace, sources are the host's and need no bind", async (t) => {
  const host = makeHost(t, { shared: false });
  await startDaemon(t, host, argumentsOf('host-namespace', host));
  t.notOk(fs.existsSync('/opt/mountwarden'));
  t.match(await tryHostPath(host, 'image', '/opt/mountwarden'), { reason: 'HostPathNotFound' });
  t.match(await tryHostPath(host, 'unbound', scratch(t)), { phase: 'ready' });
});

t.test('the image has what block volumes and guard need, and no compiler', async (t) => {
  const script = `
    for program in blkid e2fsck resize2fs mkfs.ext4 mkfs.xfs cc g++ make cmake; do
      command -v $program >/dev/null && echo $program
    done
    cd /opt/mountwarden
    ls node_modules | grep -x -e typescript -e cmake-js -e tap
    node -e 'import("@kubernetes/client-node").then((client) => console.log(client.KubeConfig.name))'`;
  const { stdout } = runContainer('--network=none', '--entrypoint=sh', IMAGE, '-c', script);
  t.equal(stdout, 'blkid\ne2fsck\nresize2fs\nmkfs.ext4\nmkfs.xfs\nKubeConfig\n');
});
