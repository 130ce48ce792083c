import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import t from 'tap';
import {
  cleanUp,
  deadMount,
  disk,
  eventually,
  fuseServer,
  hungMount,
  isMounted,
  mountTmpfs,
  mountsUnder,
  needsRoot,
  scratch,
} from '../support/index.js';
import { PATIENCE, openManager, pod, secret, volumes } from '../support/manager.js';

const fuse = needsRoot('FUSE');

t.test('a dead mount inside an emptyDir is unmounted', fuse, async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  const paths = await node.up(pod('p', [volumes.disk(), volumes.memory()]));
  deadMount(t, `${paths.disk}/dead`);
  deadMount(t, paths.memory);
  await node.down('p');
  t.same(mountsUnder(root), []);
});

t.test("a hung mount in an orphan's CSI directory is reported and detached", fuse, async (t) => {
  const root = scratch(t);
  await (await openManager(t, root)).manager.close();
  hungMount(t, `${root}/pods/orphan/volumes/kubernetes.io~csi/pv/mount`);

  const node = await openManager(t, root);
  await node.manager.replaceAll([pod('new', [volumes.memory()])]);
  const { memory } = await node.ready('new');
  await node.manager.settled(PATIENCE);
  t.match(node.warnings(), [{ reason: 'LazilyDetached', message: /unresponsive/ }]);
  t.same(
    mountsUnder(root).map(({ target }) => target),
    [memory],
  );
});

t.test('a healthy FUSE mount with a mount inside goes without a lazy detach', fuse, async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  const paths = await node.up(pod('p', [volumes.disk()]));
  const server = await fuseServer(t, `${paths.disk}/fuse`);
  mountTmpfs(`${server.path}/a/deep`);
  await node.down('p');
  t.same(mountsUnder(root), []);
  t.same(node.warnings(), []);
});

t.test(
  'a hung mount on top of a secret is cleared before the secret is updated',
  fuse,
  async (t) => {
    const root = scratch(t);
    const node = await openManager(t, root);
    const wanted = pod('p', [volumes.secret('s')]);
    const paths = await node.up(secret('s', { key: 'old' }), wanted);
    hungMount(t, paths.secret);
    await node.up(secret('s', { key: 'new' }), wanted);
    t.equal(fs.readFileSync(`${paths.secret}/key`, 'utf8'), 'new');
  },
);

t.test('a disk below a hung mount keeps both from being detached', fuse, async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root, { detachAfterMs: 0 });
  const paths = await node.up(pod('p', [volumes.disk()]));
  const server = await fuseServer(t, `${paths.disk}/fuse`);
  disk(t, { at: `${server.path}/a` });
  await server.silence();
  await node.startDeleting('p');
  await eventually(() => node.statusOf('p').volumes[0].reason === 'Unresponsive');
  t.ok(isMounted(`${server.path}/a`));
  await server.resume();
  await node.gone('p');
});

t.test(
  'a mount below a silent one: both go, the process exits, and the root is free',
  fuse,
  async (t) => {
    const root = scratch(t);
    const node = await openManager(t, root);
    const paths = await node.up(pod('p', [volumes.disk()]));
    await node.manager.close();
    const server = await fuseServer(t, `${paths.disk}/fuse`);
    mountTmpfs(`${server.path}/a/deep`);
    await server.silence();

    const program = `
    import { VolumeManager } from 'mountwarden/volumes';
    const manager = await VolumeManager.open({ root: process.argv[1] });
    await manager.replaceAll([]);
    await manager.settled();`;
    const child = spawn(process.execPath, ['--input-type=module', '-e', program, root], {
      stdio: 'pipe',
    });
    cleanUp(t, () => child.kill('SIGKILL'));
    // "close" comes only once nothing holds the child's stdio.
    t.same(await once(child, 'close'), [0, null]);
    t.ok((await server.swallowed()) > 0, 'a call is still stuck in the server');
    t.same(mountsUnder(root), []);
    await t.resolves(openManager(t, root));
  },
);

t.test('many hung mounts delay neither a new pod nor file I/O', fuse, async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root, { concurrency: 2 });
  const names = Array.from({ length: 20 }, (_, index) => `hung-${index}`);
  for (const name of names)
    hungMount(t, `${(await node.up(pod(name, [volumes.disk()]))).disk}/fuse`);

  await node.manager.delete(names.map((name) => ({ kind: 'Pod', name })));
  await node.up(pod('new', [volumes.memory()]));
  t.match(await fs.promises.readFile(`${root}/mountwarden-root.json`, 'utf8'), 'version');
  const terminating = node.manager.status().pods.filter(({ phase }) => phase === 'terminating');
  t.ok(terminating.length > names.length / 2, 'the new pod did not queue behind them');
  await node.manager.settled(PATIENCE);
  t.equal(mountsUnder(root).length, 1);
});
