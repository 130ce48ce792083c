// A hard NFS mount whose server has stopped, where even umount2 hangs.
import { SLOW } from './guest.js';
import * as fs from 'node:fs';
import t from 'tap';
import { mount, probeMount } from 'mountwarden';
import { node } from '../block/helpers.js';
import { cleanUp, mountsUnder, run } from '../support/index.js';
import { pod, volumes } from '../support/manager.js';

const EXPORT = '/var/tmp/export';

t.test('a pod that holds one is torn down, and the files on the server stay', async (t) => {
  run('scripts/lab/vm-nfs-server.sh', [EXPORT], { stdio: 'ignore' });
  const n = await node(t);
  const { disk, pod: directory } = await n.up(pod('p', [volumes.disk()]));
  const target = `${disk}/nfs`;
  fs.mkdirSync(target);
  const options = ['hard', 'vers=4.2', 'addr=127.0.0.1'];
  await mount({ source: '127.0.0.1:/', target, type: 'nfs', options });
  fs.writeFileSync(`${target}/file`, 'on the server');
  t.equal(await probeMount(target, SLOW), 'mounted');

  run('rpc.nfsd', ['0']);
  // So that the calls that are left hanging can end.
  cleanUp(t, () => run('rpc.nfsd', ['4']));
  t.equal(await probeMount(target, { timeoutMs: 2000 }), 'unresponsive');

  await n.startDeleting('p');
  t.ok(await n.up(pod('other', [volumes.memory()])), 'another pod starts meanwhile');
  await n.manager.waitForPod({ name: 'p' }, { until: 'gone', ...SLOW });
  t.same(mountsUnder(directory), []);
  t.notOk(fs.existsSync(directory));
  t.equal(fs.readFileSync(`${EXPORT}/file`, 'utf8'), 'on the server');
});
