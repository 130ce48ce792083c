import * as fs from 'node:fs';
import t from 'tap';
import { listDisks } from '../../dist/block/sysfs.js';
import { Namespace } from '../../dist/mount/namespace.js';
import { eventually, hungMount, needsRoot, umount } from '../support/index.js';
import { PATIENCE } from '../support/manager.js';
import { cloud } from './helpers.js';

t.test('a disk that does not answer is asked once, until it does', needsRoot('FUSE'), async (t) => {
  cloud(t);
  for (const [minor, name] of ['vda', 'vdb'].entries()) {
    fs.mkdirSync(`/sys/block/${name}`);
    fs.writeFileSync(`/sys/block/${name}/dev`, `254:${minor}\n`);
  }
  const hung = hungMount(t, '/sys/block/vdb');
  const names = async () => (await listDisks(Namespace.own)).map(({ name }) => name);
  t.same([await names(), await names()], [['vda'], ['vda']]);
  t.equal(Namespace.own.load().stuck, 1);

  umount(hung.path, { lazy: true });
  hung.release();
  await eventually(async () => (await names()).includes('vdb'), PATIENCE);
});
