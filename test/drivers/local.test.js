import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { eventually, fuseServer, needsRoot, scratch } from '../support/index.js';
import { mountTmpfs, mountsUnder, plantCanary, snapshot, umount } from '../support/index.js';
import { claimed, mounting, pod, read, startNode, usingClaim } from '../support/volumes.js';

t.test('it is a bind, with its mount options, and its data outlives the pod', async (t) => {
  const node = await startNode(t);
  const planted = plantCanary(`${node.dir}/data`);
  symlinkSync('data', `${node.dir}/link`);
  const objects = claimed('pv', `${node.dir}/link`, {
    mountOptions: ['noexec', 'nosuid', 'context="system_u:object_r:container_file_t:s0:c1,c2"'],
  });
  const { path } = await node.up([...objects, pod('p', [usingClaim('pv')])]);
  t.match(path, /\/volumes\/kubernetes\.io~local-volume\/pv$/);
  t.strictSame(snapshot(path), planted);
  t.match(mountsUnder(path)[0].options.join(), /^rw,nosuid,.*noexec/);

  const reader = await node.up([pod('reader', [usingClaim('pv', { readOnly: true })])]);
  t.throws(() => writeFileSync(`${reader.path}/f`, ''), { code: 'EROFS' });
  await Promise.all([node.down('p'), node.down('reader')]);
  t.same(mountsUnder(node.root), []);
  t.strictSame(snapshot(`${node.dir}/data`), planted);
});

t.test('a missing path is waited for, and never made', async (t) => {
  const node = await startNode(t);
  await node.manager.apply([...claimed('pv', `${node.dir}/late`), pod('p', [usingClaim('pv')])]);
  t.match(await node.stuck('p', 'LocalPathNotFound'), { phase: 'pending' });
  mkdirSync(`${node.dir}/late`);
  t.equal((await node.ready('p')).phase, 'ready');
});

t.test('a path inside the root is refused, through a symlink too', async (t) => {
  const node = await startNode(t);
  const { path } = await node.up([pod('other', [{ name: 'v', emptyDir: {} }])]);
  symlinkSync(path, `${node.dir}/link`);
  const objects = [...claimed('pv', `${node.dir}/link`), pod('p', [usingClaim('pv')])];
  await t.rejects(node.up(objects), /inside the root/);
});

t.test('a pod waits for a disk that is absent, across a restart', async (t) => {
  const node = await startNode(t);
  const source = mountTmpfs(`${node.dir}/disk`);
  const spec = { securityContext: { fsGroup: 0 } };
  const objects = [...claimed('pv', source), pod('p', [usingClaim('pv')], spec)];
  await node.up(objects);
  await node.down('p');
  await node.restart(() => umount(source));
  const bare = snapshot(source);

  await node.manager.apply(objects);
  t.match(await node.stuck('p', 'SourceNotMounted'), { phase: 'pending' });
  t.same(mountsUnder(node.root), []);
  t.strictSame(snapshot(source), bare);

  writeFileSync(`${mountTmpfs(source)}/f`, 'on the disk');
  t.equal(read(`${(await node.ready('p')).volumes[0].path}/f`), 'on the disk');

  await node.down('p');
  umount(source);
  await node.manager.apply(objects);
  const { message } = await node.stuck('p', 'SourceNotMounted');
  rmSync(/delete (\S+)/.exec(message)[1]);
  t.same(readdirSync((await node.ready('p')).volumes[0].path), [], 'the advice works');
});

const MANAGER = `
  import { VolumeManager } from 'mountwarden/volumes';
  const manager = await VolumeManager.open({ root: process.argv[1] });
  process.on('message', async (objects) => {
    await manager.apply(objects);
    await manager.settled();
    process.send('settled');
  });
  process.on('disconnect', () => process.exit(0));
  process.send('open');`;

t.test('a subPath on a silent FUSE server does not stop exit', needsRoot('FUSE'), async (t) => {
  const dir = scratch(t);
  const server = await fuseServer(t, `${dir}/fuse`);
  const child = spawn(process.execPath, ['--input-type=module', '-e', MANAGER, `${dir}/root`], {
    cwd: import.meta.dirname,
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  await once(child, 'message');
  const using = (subPath) => pod('p', [usingClaim('pv')], mounting({ subPath }));
  child.send([...claimed('pv', server.path), using('a')]);
  await once(child, 'message');
  t.same(
    mountsUnder(`${dir}/root`).map(({ root }) => root),
    ['/', '/a'],
  );

  await server.silence();
  child.send([using('b')]);
  await eventually(async () => (await server.swallowed()) > 0);
  child.disconnect();
  await eventually(() => child.exitCode !== null);
  t.equal(child.exitCode, 0);
});
