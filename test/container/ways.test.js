import fs from 'node:fs';
import t from 'tap';
import { disk, eventually, isMounted, mountsUnder, run } from '../support/index.js';
import {
  PATIENCE,
  apply,
  argumentsOf,
  client,
  makeHost,
  podOf,
  podman,
  runContainer,
  startContainer,
  startDaemon,
} from './helpers.js';

const WAYS = {
  "in the host's mount namespace": (host) => argumentsOf('host-namespace', host),
  'with a shared root': (host) => argumentsOf('shared-root', host),
  'with a shared root, and its own processes only': (host) =>
    argumentsOf('shared-root', host).filter((argument) => argument !== '--pid=host'),
};
const ORDINARY = ['--network=none', 'localhost/base:1'];

const object = (kind, name, fields) => ({ apiVersion: 'v1', kind, metadata: { name }, ...fields });

function localClaim(name, local) {
  const [accessModes, size] = [['ReadWriteOnce'], { storage: '1Mi' }];
  return [
    object('PersistentVolume', name, { spec: { accessModes, capacity: size, local } }),
    object('PersistentVolumeClaim', name, {
      spec: { accessModes, resources: { requests: size }, volumeName: name },
    }),
  ];
}

/** Its container mounts each volume at /NAME. */
function pod(name, sources, ...otherMounts) {
  const volumes = Object.entries(sources).map(([key, source]) => ({ name: key, ...source }));
  const mounts = volumes.map((volume) => ({ name: volume.name, mountPath: `/${volume.name}` }));
  const containers = [{ name: 'main', volumeMounts: [...mounts, ...otherMounts] }];
  return object('Pod', name, { spec: { containers, volumes } });
}

const pathsOf = (host, name) =>
  Object.fromEntries(podOf(host, name).volumes.map((volume) => [volume.name, volume.path]));
const mountArguments = (host, name) =>
  client(host, ['status', name, '--args', 'podman']).trim().split(' ');
const read = (path) => fs.readFileSync(path, 'utf8');

for (const [way, argumentsFor] of Object.entries(WAYS)) {
  t.test(way, async (t) => {
    const host = makeHost(t);
    const podMounts = () => mountsUnder(`${host.root}/pods`);
    let daemon = await startDaemon(t, host, argumentsFor(host));
    // After the start, as with a disk that is plugged in.
    const { device } = disk(t, { type: 'blank', sizeMiB: 32 });
    fs.mkdirSync(`${host.sources}/local`);

    const web = pod(
      'web',
      {
        scratch: { emptyDir: {} },
        cache: { emptyDir: { medium: 'Memory' } },
        login: { secret: { secretName: 'login' } },
        logs: { hostPath: { path: `${host.sources}/logs`, type: 'DirectoryOrCreate' } },
        local: { persistentVolumeClaim: { claimName: 'local' } },
        disk: { persistentVolumeClaim: { claimName: 'disk' } },
      },
      { name: 'login', mountPath: '/etc/password', subPath: 'password' },
    );
    apply(host, [
      web,
      object('Secret', 'login', { stringData: { password: 'sesame' } }),
      ...localClaim('local', { path: `${host.sources}/local` }),
      ...localClaim('disk', { path: device, fsType: 'ext4' }),
    ]);
    const paths = pathsOf(host, 'web');
    t.same(
      [paths.cache, paths.login, paths.disk].map((path) => mountsUnder(path)[0]?.type),
      ['tmpfs', 'tmpfs', 'ext4'],
      'the host has the mounts',
    );
    t.equal(read(`${paths.login}/password`), 'sesame');

    const writable = ['scratch', 'cache', 'logs', 'local', 'disk'];
    const job = `for v in ${writable.join(' ')}; do cat /etc/password >/$v/note; done; ! touch /login/x`;
    t.match(runContainer(...mountArguments(host, 'web'), ...ORDINARY, 'sh', '-ec', job), {
      status: 0,
      stderr: /Read-only file system/,
    });
    const notes = () => writable.map((name) => read(`${paths[name]}/note`));
    const written = writable.map(() => 'sesame');
    t.same(notes(), written, 'an ordinary container wrote to each volume');

    const manifest = `${host.manifests}/batch.json`;
    fs.writeFileSync(
      manifest,
      JSON.stringify(pod('batch', { work: { emptyDir: { medium: 'Memory' } } })),
    );
    await eventually(() => podOf(host, 'batch').phase === 'ready', PATIENCE);
    const { work } = pathsOf(host, 'batch');
    const user = startContainer(t, ...mountArguments(host, 'web'), ...ORDINARY, 'sleep', '600');
    const before = podMounts();

    podman('kill', '--signal=KILL', daemon);
    podman('rm', '--force', daemon);
    t.same(podMounts(), before, 'killing the container unmounts nothing');
    fs.rmSync(manifest);
    daemon = await startDaemon(t, host, argumentsFor(host));
    await eventually(() => podOf(host, 'web').phase === 'ready' && !isMounted(work), PATIENCE);
    t.same(
      podMounts(),
      before.filter(({ target }) => target !== work),
      'its successor adopts the same mounts, and removes the pod that went meanwhile',
    );
    t.same(notes(), written);
    t.equal(podman('exec', user, 'cat', '/cache/note', '/login/password'), 'sesamesesame');
    t.match(podman('exec', daemon, 'mountwarden', 'status'), /web/, 'the client works inside too');

    podman('rm', '--force', '--time=0', user);
    client(host, ['delete', 'pod', 'web']);
    client(host, ['delete', 'secret', 'login']);
    await eventually(() => mountsUnder(host.root).length === 0, PATIENCE);
    t.same(fs.readdirSync(`${host.root}/pods`), [], 'the host is rid of the pods');
    t.equal(read(`${host.sources}/local/note`) + read(`${host.sources}/logs/note`), 'sesamesesame');
    t.equal(run('debugfs', ['-R', 'cat /note', device]), 'sesame');

    podman('stop', daemon);
    t.equal(podman('inspect', '--format={{.State.ExitCode}}', daemon), '0\n', 'it stops cleanly');
  });
}
