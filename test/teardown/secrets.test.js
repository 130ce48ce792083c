// A container's own copy of a secret's mount outlives ours, so the files must be unlinked.
import fs from 'node:fs';
import t from 'tap';
import {
  bind,
  eventually,
  holdCwd,
  holdInContainer,
  isMounted,
  mountTmpfs,
  plantCanary,
  run,
  scratch,
  snapshot,
} from '../support/index.js';
import { openManager, pod, secret, volumes } from '../support/manager.js';
import { againWithout } from '../mount/helpers.js';

const SECRET = secret('s', { key: 'value' });

const COVERS = {
  'on it': (paths) => [paths.secret],
  'on it twice': (paths) => [paths.secret, paths.secret],
  'on the directory of its files': (paths) => [fs.realpathSync(`${paths.secret}/..data`)],
  'in it, on it and above it': (paths) => [
    fs.realpathSync(`${paths.secret}/..data`),
    paths.secret,
    `${paths.pod}/volumes`,
  ],
};

for (const [where, targetsOf] of Object.entries(COVERS)) {
  t.test(`a secret is wiped in spite of a foreign mount ${where}`, async (t) => {
    const dir = scratch(t);
    const node = await openManager(t, `${dir}/root`);
    const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
    const container = await holdInContainer(t, paths.secret);
    const planted = plantCanary(mountTmpfs(`${dir}/foreign`));
    for (const target of targetsOf(paths)) bind(`${dir}/foreign`, target);
    await node.down('p');
    t.same(fs.readdirSync(container.view), []);
    t.strictSame(snapshot(`${dir}/foreign`), planted);
  });
}

t.test('a secret under a busy cover is wiped once that has been detached', async (t) => {
  const node = await openManager(t, scratch(t), { detachAfterMs: 50 });
  const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
  const container = await holdInContainer(t, paths.secret);
  await holdCwd(t, mountTmpfs(paths.secret));
  await node.down('p');
  t.same(fs.readdirSync(container.view), []);
});

t.test('a secret is wiped while its cover is busy, and the cover is left alone', async (t) => {
  const dir = scratch(t, { shared: true });
  const node = await openManager(t, `${dir}/root`, { detachAfterMs: Infinity });
  const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
  const container = await holdInContainer(t, paths.secret);
  const planted = plantCanary(mountTmpfs(paths.secret));
  const holder = await holdCwd(t, paths.secret);
  await node.startDeleting('p');
  await eventually(() => node.statusOf('p').volumes[0].reason === 'Busy');
  t.same(fs.readdirSync(container.view), []);
  t.strictSame(snapshot(paths.secret), planted);
  await holder.release();
  await node.gone('p');
});

for (const options of ['remount,ro', 'remount,bind,ro']) {
  t.test(`a secret is wiped after ${options}`, async (t) => {
    const node = await openManager(t, scratch(t));
    const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
    const container = await holdInContainer(t, paths.secret);
    run('mount', ['-n', '-o', options, paths.secret]);
    await node.down('p');
    t.same(fs.readdirSync(container.view), []);
  });
}

t.test('uncovering a secret unmounts nothing outside the pod', async (t) => {
  const dir = scratch(t, { shared: true });
  const node = await openManager(t, `${dir}/root`);
  const paths = await node.up(SECRET, pod('p', [volumes.secret('s')]));
  // The two are peers, so what covers one covers the other.
  const container = await holdInContainer(t, paths.secret);
  const planted = plantCanary(mountTmpfs(bind(paths.secret, `${dir}/peer`)));
  await node.startDeleting('p');
  await eventually(() => node.statusOf('p').volumes[0].reason === 'WouldPropagate');
  t.same(fs.readdirSync(container.view), []);
  t.strictSame(snapshot(`${dir}/peer`), planted);
});

t.test('a secret is wiped while a volume that depends on it is stuck', async (t) => {
  const layer = {
    name: 'example.com/layer',
    contents: 'disposable',
    resolve: () => ({}),
    dependsOn: () => ['secret', 'memory'],
    async setUp(_spec, context) {
      await context.mountTmpfs();
      return { path: context.path };
    },
  };
  const node = await openManager(t, scratch(t), { plugins: [layer], detachAfterMs: Infinity });
  const paths = await node.up(
    SECRET,
    pod('p', [volumes.secret('s'), volumes.memory(), volumes.csi(layer.name)]),
  );
  const planted = plantCanary(paths.memory);
  const holder = await holdCwd(t, paths.custom);
  await node.startDeleting('p');

  await eventually(() => fs.readdirSync(paths.secret).length === 0);
  t.ok(isMounted(paths.secret), 'it is still unmounted last');
  t.equal(node.statusOf('p').volumes[0].reason, 'WaitingForVolume');
  t.strictSame(snapshot(paths.memory), planted, 'what is no secret stays whole');
  await holder.release();
  await node.gone('p');
});

againWithout(t, import.meta.filename);
