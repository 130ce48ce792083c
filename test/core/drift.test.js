import fs from 'node:fs';
import t from 'tap';
import {
  eventually,
  isMounted,
  mountsUnder,
  plantCanary,
  scratch,
  snapshot,
  umount,
} from '../support/index.js';
import { PATIENCE, localClaim, openManager, pod, secret, volumes } from '../support/manager.js';

t.test('a bind and a secret come back', async (t) => {
  const dir = scratch(t);
  const planted = plantCanary(`${dir}/data`);
  const node = await openManager(t, `${dir}/root`);
  const paths = await node.up(
    secret('s', { key: 'value' }),
    localClaim('data', `${dir}/data`),
    pod('p', [volumes.secret('s'), volumes.claim('data')]),
  );
  umount(paths.secret);
  umount(paths.data);
  await eventually(
    () => node.warnings().filter(({ reason }) => reason === 'Unmounted').length === 2,
  );
  await node.ready('p');
  t.equal(fs.readFileSync(`${paths.secret}/key`, 'utf8'), 'value');
  t.strictSame(snapshot(paths.data), planted);
  t.equal(mountsUnder(dir).length, 2);
});

t.test('whoever keeps unmounting is answered ever more slowly', async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  const paths = await node.up(secret('s', { key: 'value' }), pod('p', [volumes.secret('s')]));
  const delays = [];
  node.manager.on('event', ({ reason, time }) => {
    if (reason === 'Unmounted')
      delays.push(Date.parse(node.statusOf('p').volumes[0].nextRetryAt) - Date.parse(time));
  });
  for (let round = 1; round <= 5; round++) {
    await node.ready('p');
    umount(paths.secret);
    await eventually(() => delays.length === round);
  }
  t.ok(
    delays[4] > 500 && delays[4] > delays[2] && delays[2] > delays[0],
    `delays: ${delays.join(', ')}`,
  );
});

t.test('a Memory emptyDir is lost, until the pod is applied again', async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  const wanted = pod('p', [volumes.memory(), volumes.secret('s')]);
  const paths = await node.up(secret('s', { key: 'old' }), wanted);
  umount(paths.memory);
  await eventually(() => node.statusOf('p').phase === 'failed');
  t.match(node.statusOf('p').volumes[0], { phase: 'failed', reason: 'VolumeLost' });
  await t.rejects(node.ready('p'), { code: 'PodFailed', message: /VolumeLost/ });

  await node.manager.apply([secret('s', { key: 'new' })]);
  await t.rejects(node.manager.settled(PATIENCE), { code: 'PodFailed' });
  t.equal(fs.readFileSync(`${paths.secret}/key`, 'utf8'), 'new');
  t.notOk(isMounted(paths.memory));
  await node.up(wanted);
  t.ok(isMounted(paths.memory));
});

t.test('our own unmounts are not drift', async (t) => {
  const node = await openManager(t, scratch(t));
  for (let round = 0; round < 20; round++) {
    await node.up(
      pod('p', [round % 2 ? volumes.memory('v') : volumes.disk('v'), volumes.memory()]),
    );
    if (round % 3 === 0) await node.startDeleting('p');
  }
  const { memory } = await node.ready('p');
  // Events come in order, so once this one is here any false one would be too.
  umount(memory);
  await eventually(() => node.statusOf('p').phase === 'failed');
  t.equal(node.warnings().filter(({ reason }) => reason === 'Unmounted').length, 1);
});
