import * as fs from 'node:fs';
import t from 'tap';
import { listDisks } from '../../dist/block/sysfs.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import {
  cleanUp,
  eventually,
  fuseServer,
  hungMount,
  needsRoot,
  run,
  scratch,
  umount,
} from '../support/index.js';
import { PATIENCE } from '../support/manager.js';
import { claim, cloud, image, node, user } from './helpers.js';

t.test('a disk that does not answer is asked once, until it does', needsRoot('FUSE'), async (t) => {
  cloud(t);
  for (const [minor, name] of ['vda', 'vdb'].entries()) {
    fs.mkdirSync(`/sys/block/${name}`);
    fs.writeFileSync(`/sys/block/${name}/dev`, `254:${minor}\n`);
  }
  const hung = hungMount(t, '/sys/block/vdb');
  const names = async () => (await listDisks(MountNamespace.own)).map(({ name }) => name);
  t.same([await names(), await names()], [['vda'], ['vda']]);
  t.equal(MountNamespace.own.load().stuck, 1);

  umount(hung.path, { lazy: true });
  hung.release();
  await eventually(async () => (await names()).includes('vdb'), PATIENCE);
});

t.test(
  'an image on a hung or dead mount delays no other of its name',
  needsRoot('FUSE'),
  async (t) => {
    const name = 'namesake.img';
    const [last, ...healthy] = [0, 1, 2].map(() => image(t, { name }));
    const n = await node(t);
    const server = await fuseServer(t, `${scratch(t)}/remote`, { directories: [name] });
    // An open loop device stays attached, so this one goes with the test however that ends.
    const loop = run('losetup', [
      '--find',
      '--show',
      '--read-only',
      `${server.path}/${name}`,
    ]).trim();
    const held = fs.openSync(loop, 'r');
    run('losetup', ['--detach', loop]);
    cleanUp(t, () => fs.closeSync(held));
    await server.silence();
    try {
      for (const [at, path] of healthy.entries()) {
        await n.up(claim(`c${at}`, { local: { path } }), user(`p${at}`, `c${at}`));
      }
    } finally {
      await server.die();
    }
    await n.up(claim('a', { local: { path: last } }), user('p'));
    t.equal(n.count('Formatted'), 3);
  },
);
