import { once } from 'node:events';
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import t from 'tap';
import { disk, mountsUnder, needsRoot, plantCanary, snapshot } from '../support/index.js';
import { claim, modeOf, pod, startNode, usingClaim } from '../support/volumes.js';

const hostPod = (name, path, type, spec) =>
  pod(name, [{ name: 'v', hostPath: { path, type } }], spec);

t.test('each type accepts its own kind of file, and no other', async (t) => {
  const node = await startNode(t);
  const [directory, file, socket] = ['d', 'f', 's'].map((name) => `${node.dir}/${name}`);
  mkdirSync(`${node.dir}/real`);
  symlinkSync('real', directory);
  writeFileSync(file, '');
  const server = createServer().listen(socket);
  t.teardown(() => server.close());
  await once(server, 'listening');

  const fitting = {
    Directory: directory,
    DirectoryOrCreate: directory,
    File: file,
    FileOrCreate: file,
    Socket: socket,
    CharDevice: '/dev/null',
    BlockDevice: undefined,
  };
  for (const [type, right] of Object.entries(fitting)) {
    for (const [at, path] of [directory, file, socket, '/dev/null'].entries()) {
      const name = `${type.toLowerCase()}-${at}`;
      await node.manager.apply([hostPod(name, path, type)]);
      if (path === right) t.equal((await node.ready(name)).volumes[0].path, path, type);
      else t.match(await node.stuck(name, 'HostPathWrongType'), { phase: 'pending' });
    }
  }
  t.same(mountsUnder(node.root), []);
});

t.test('BlockDevice', needsRoot('a loop device'), async (t) => {
  const { device } = disk(t, { type: 'blank' });
  const node = await startNode(t);
  t.equal((await node.up([hostPod('p', device, 'BlockDevice')])).path, device);
});

t.test('what is missing is made, waited for or ignored, by type', async (t) => {
  const node = await startNode(t);
  const { dir } = node;
  await node.up([hostPod('directory', `${dir}/a/b/`, 'DirectoryOrCreate')]);
  await node.up([hostPod('file', `${dir}/a/f`, 'FileOrCreate')]);
  t.same([`${dir}/a`, `${dir}/a/b`, `${dir}/a/f`].map(modeOf), [0o755, 0o755, 0o644]);
  await node.up([hostPod('unchecked', `${dir}/none`)]);
  t.notOk(existsSync(`${dir}/none`));

  await node.manager.apply([
    hostPod('late', `${dir}/late`, 'Directory'),
    hostPod('parentless', `${dir}/late/f`, 'FileOrCreate'),
  ]);
  await node.stuck('late', 'HostPathNotFound');
  await node.stuck('parentless', 'HostPathNotFound');
  mkdirSync(`${dir}/late`);
  await node.settled();
  t.ok(existsSync(`${dir}/late/f`));
});

t.test('through a claim, its data gets no fsGroup and outlives the pod', async (t) => {
  const node = await startNode(t);
  const data = `${node.dir}/data`;
  const planted = plantCanary(data);
  const { path } = await node.up([
    { kind: 'PersistentVolume', metadata: { name: 'pv' }, spec: { hostPath: { path: data } } },
    claim('c'),
    pod('p', [usingClaim('c')], { securityContext: { fsGroup: 0 } }),
  ]);
  t.equal(path, data);
  await node.down('p');
  t.strictSame(snapshot(data), planted);
});
