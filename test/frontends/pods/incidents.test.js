// The kubelet failures that the project exists for. Those about disks are in test/block.
import fs from 'node:fs';
import t from 'tap';
import { isMountPointSync } from 'mountwarden';
import {
  eventually,
  holdOpenFile,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  scratch,
  snapshot,
} from '../../support/index.js';
import { PATIENCE, localClaim, openManager, pod, secret, volumes } from '../../support/manager.js';

t.test('a local volume on the same filesystem as the root is torn down', async (t) => {
  for (const order of ['together', 'in turn']) {
    await t.test(`two pods use it ${order}`, async (t) => {
      const dir = scratch(t, { disk: true });
      const planted = plantCanary(`${dir}/data`);
      const node = await openManager(t, `${dir}/root`);
      await node.manager.apply(localClaim('data', `${dir}/data`));

      const first = await node.up(pod('first', [volumes.claim('data')]));
      t.equal(
        fs.statSync(first.data).dev,
        fs.statSync(first.pod).dev,
        'st_dev would miss this bind',
      );
      t.ok(isMountPointSync(first.data));
      if (order === 'in turn') await node.down('first');
      const second = await node.up(pod('second', [volumes.claim('data')]));
      await node.down('first');
      t.strictSame(snapshot(second.data), planted);
      await node.down('second');

      t.same(mountsUnder(dir), []);
      t.same(fs.readdirSync(`${dir}/root/pods`), []);
      t.strictSame(snapshot(`${dir}/data`), planted);
      t.same(node.warnings(), []);
    });
  }
});

t.test('one teardown runs, wherever a second request for it falls', async (t) => {
  const dir = scratch(t);
  // The request comes while the teardown is held, or that many microtasks after it is let go.
  // Between them the cases cover every point up to and past the end of the running operation.
  const moments = ['held', ...Array.from({ length: 12 }, (_, ticks) => ticks), 'as it ends'];
  const calls = [];
  let gate;
  const plugin = {
    name: 'example.com/gated',
    contents: 'disposable',
    resolve: () => ({}),
    async setUp(_spec, context) {
      await context.mountTmpfs();
      return { path: context.path };
    },
    tearDown({ podUid }) {
      calls.push(podUid);
      return new Promise((resolve) => (gate = resolve));
    },
  };
  const node = await openManager(t, dir, { plugins: [plugin] });
  const requestAgain = () => Promise.all([node.startDeleting('p'), node.manager.replaceAll([])]);

  for (const moment of moments) {
    calls.length = 0;
    gate = undefined;
    await node.up(pod('p', [volumes.csi(plugin.name)]));
    await node.startDeleting('p');
    await eventually(() => gate);
    if (moment === 'held') await requestAgain();
    const ended = new Promise((resolve) => node.manager.once('event', resolve));
    gate();
    if (moment === 'as it ends') t.equal((await ended).reason, 'SuccessfulUnmountVolume');
    for (let tick = 0; tick < moment; tick++) await Promise.resolve();
    await requestAgain();
    await node.manager.settled(PATIENCE);
    t.equal(calls.length, 1, `one teardown when the request comes at: ${moment}`);
  }
  const unmounts = node.events.filter(({ reason }) => reason === 'SuccessfulUnmountVolume');
  t.equal(unmounts.length, moments.length);
  t.same(node.warnings(), []);
  t.same(mountsUnder(dir), []);
});

t.test('a pod that is stuck on a secret delays no other pod that uses it', async (t) => {
  const dir = scratch(t);
  const node = await openManager(t, dir, { detachAfterMs: Infinity });
  const stuck = await node.up(secret('s', { key: 'one' }), pod('stuck', [volumes.secret('s')]));
  const holder = await holdOpenFile(t, `${stuck.secret}/key`);
  await node.startDeleting('stuck');
  await eventually(() => node.statusOf('stuck').volumes[0].reason === 'Busy');

  const next = await node.up(pod('next', [volumes.secret('s')]));
  t.equal(fs.readFileSync(`${next.secret}/key`, 'utf8'), 'one');
  t.equal(node.statusOf('stuck').phase, 'terminating');
  await holder.release();
  await node.gone('stuck');
  t.same(
    mountsUnder(dir).map(({ target }) => target),
    [next.secret],
  );
});

t.test("a secret's mounts never stack, and a stack that is found is cleared", async (t) => {
  const dir = scratch(t, { shared: true });
  const objects = (value) => [secret('s', { key: value }), pod('p', [volumes.secret('s')])];
  const node = await openManager(t, dir);
  const { secret: path } = await node.up(...objects('0'));
  const [{ id }] = mountsUnder(dir);
  for (const value of ['1', '2', '3']) await node.up(...objects(value));
  t.match(mountsUnder(dir), { length: 1, 0: { id } });
  await node.manager.close();

  for (let layer = 0; layer < 3; layer++) mountTmpfs(path);
  const restarted = await openManager(t, dir);
  await restarted.up(...objects('4'));
  t.match(mountsUnder(dir), { length: 1, 0: { id } });
  t.equal(fs.readFileSync(`${path}/key`, 'utf8'), '4');

  for (let layer = 0; layer < 3; layer++) mountTmpfs(path);
  await restarted.down('p');
  t.same(mountsUnder(dir), []);
});
