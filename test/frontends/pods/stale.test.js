import fs from 'node:fs';
import t from 'tap';
import { eventually, run } from '../../support/index.js';
import {
  claimed,
  mounting,
  pod,
  read,
  secret,
  startNode,
  usingClaim,
} from '../../support/volumes.js';

const items = [{ key: 'password', path: 'password' }];
const reader = pod('p', [{ name: 'v', secret: { secretName: 's', items } }]);

async function nodeWithSecret(t) {
  const node = await startNode(t);
  const { path } = await node.up([secret('s', { password: 'old' }), reader]);
  const state = () => {
    const [{ phase, stale }] = node.status('p').volumes;
    const refreshes = node.events.filter(({ reason }) => reason === 'SuccessfulRefresh').length;
    return [read(`${path}/password`), phase, stale?.reason, refreshes];
  };
  return { node, path, state };
}

t.test('a volume whose source is wrong or gone is stale until that is mended', async (t) => {
  const { node, state } = await nodeWithSecret(t);
  await node.change([secret('s', { pasword: 'new' })]);
  t.strictSame(state(), ['old', 'ready', 'SecretKeyNotFound', 0]);
  await node.change([reader]);
  t.strictSame(state(), ['old', 'ready', 'SecretKeyNotFound', 0]);
  await node.change([secret('s', { password: 'new' })]);
  t.strictSame(state(), ['new', 'ready', undefined, 1]);

  await node.manager.delete({ kind: 'Secret', name: 's' });
  t.strictSame(state(), ['new', 'ready', 'SecretNotFound', 1]);
  await node.change([secret('s', { password: 'new' })]);
  t.strictSame(state(), ['new', 'ready', undefined, 2]);
});

t.test('so is one that has no room for its update', async (t) => {
  const { node, path, state } = await nodeWithSecret(t);
  const resize = (size) => run('mount', ['-o', `remount,size=${size}`, path]);
  const long = 'x'.repeat(100_000);
  resize('16k');
  await node.manager.apply(secret('s', { password: long }));
  t.match(await node.stuck('p', 'FailedMount'), { stale: { message: /ENOSPC|no space/i } });
  t.strictSame(state(), ['old', 'pending', 'FailedMount', 0]);
  resize('1m');
  await eventually(() => state()[1] === 'ready');
  t.strictSame(state(), [long, 'ready', undefined, 1]);
});

t.test('a ready pod whose source was renamed stays ready, but starts no container', async (t) => {
  const node = await startNode(t);
  fs.mkdirSync(`${node.dir}/data`);
  const wanted = pod('p', [usingClaim('pv')], mounting({}));
  const { path } = await node.up([...claimed('pv', `${node.dir}/data`), wanted]);
  fs.renameSync(`${node.dir}/data`, `${node.dir}/elsewhere`);
  const { volumes } = await node.ready('p');
  t.match(volumes, [{ phase: 'ready', stale: { reason: 'LocalPathNotFound' } }]);
  const prepared = node.manager.prepareContainer({ name: 'p' }, 'c', { timeoutMs: 300 });
  await t.rejects(prepared, { code: 'ETIMEDOUT' });
  fs.renameSync(`${node.dir}/elsewhere`, `${node.dir}/data`);
  t.match((await node.ready('p')).volumes, [{ path, stale: undefined }]);
});
