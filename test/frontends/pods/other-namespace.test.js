// As from a container: the manager's process is in one mount namespace, and its root in another.
import fs from 'node:fs';
import t from 'tap';
import {
  eventually,
  holdNamespaceCopy,
  mountsUnder,
  plantCanary,
  run,
  scratch,
  snapshot,
} from '../../support/index.js';
import { configMap, localClaim, openManager, pod, secret, volumes } from '../../support/manager.js';

t.test('volumes are made, repaired and removed in the other namespace alone', async (t) => {
  const dir = scratch(t);
  const host = await holdNamespaceCopy(t);
  const onHost = (...command) => run('nsenter', [`--mount=${host.namespace}`, ...command]);
  const view = (path) => `/proc/${host.pid}/root${path}`;
  // From here on the two namespaces have different directories at this path.
  onHost('mount', '-t', 'tmpfs', 'host', dir);
  const planted = plantCanary(view(`${dir}/data`));

  const node = await openManager(t, `${dir}/root`, { mountNamespace: host.namespace });
  const paths = await node.up(
    secret('s', { key: 'value' }),
    configMap('c', { key: 'setting' }),
    localClaim('data', `${dir}/data`),
    pod('p', [volumes.secret('s'), volumes.configMap('c'), volumes.claim('data'), volumes.disk()]),
  );
  t.equal(fs.readFileSync(view(`${paths.secret}/key`), 'utf8'), 'value');
  t.equal(fs.readFileSync(view(`${paths.config}/key`), 'utf8'), 'setting');
  t.strictSame(snapshot(view(paths.data)), planted);
  t.same(fs.readdirSync(dir), [], 'nothing is written on this side');
  t.same(mountsUnder(dir), []);

  onHost('umount', paths.secret);
  await eventually(() => fs.readFileSync(view(`${paths.secret}/key`), 'utf8') === 'value');

  await node.down('p');
  t.same(mountsUnder(`${dir}/root`, { pid: host.pid }), []);
  t.same(fs.readdirSync(view(`${dir}/root/pods`)), []);
  t.strictSame(snapshot(view(`${dir}/data`)), planted);
});

t.test("a plugin makes directories there, and only in the pod's volumes", async (t) => {
  const dir = scratch(t);
  const host = await holdNamespaceCopy(t);
  const view = (path) => `/proc/${host.pid}/root${path}`;
  run('nsenter', [`--mount=${host.namespace}`, 'mount', '-t', 'tmpfs', 'host', dir]);
  fs.mkdirSync(view(`${dir}/outside`));
  const refusals = [];
  const plugin = {
    name: 'example.com/directories',
    contents: 'disposable',
    resolve: () => ({}),
    dependsOn: () => ['disk'],
    async setUp(_spec, { path, dependencies: { disk }, mountTmpfs, makeDirectory }) {
      await mountTmpfs();
      await makeDirectory(`${path}/a/b`);
      await makeDirectory(`${disk}/upper`, { mode: 0o770 });
      await makeDirectory(`${disk}/upper`, { mode: 0o700 });
      fs.symlinkSync(`${dir}/outside`, view(`${disk}/link`));
      fs.writeFileSync(view(`${disk}/file`), '');
      for (const bad of [`${disk}/link/a`, `${disk}/file`, `${disk}/../a`, `${dir}/outside/a`])
        await makeDirectory(bad).catch((error) => refusals.push(error.reason ?? error.code));
      return { path };
    },
  };
  const node = await openManager(t, `${dir}/root`, {
    mountNamespace: host.namespace,
    plugins: [plugin],
  });
  const paths = await node.up(pod('p', [volumes.disk(), volumes.csi(plugin.name)]));
  const modeOf = (path) => fs.statSync(view(path)).mode;
  t.same([`${paths.custom}/a/b`, `${paths.disk}/upper`].map(modeOf), [0o40755, 0o40770]);
  t.same(refusals, ['ELOOP', 'ENOTDIR', 'InvalidPlugin', 'InvalidPlugin']);
  t.same([fs.readdirSync(dir), fs.readdirSync(view(`${dir}/outside`))], [[], []]);
});
