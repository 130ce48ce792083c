import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { Worker } from 'node:worker_threads';
import t from 'tap';
import { againWithout } from '../../mount/helpers.js';
import { eventually, holdInContainer, mountTmpfs, mountsUnder } from '../../support/index.js';
import { bind, plantCanary, snapshot, umount } from '../../support/index.js';
import { PATIENCE } from '../../support/manager.js';
import { claimed, configMap, modeOf, mounting, pod, read, secret } from '../../support/volumes.js';
import { startNode, usingClaim, withMetadata } from '../../support/volumes.js';

/** A node with the claim `pv`, whose directory is `data`, beside a directory `outside`. */
async function nodeWithData(t) {
  const node = await startNode(t);
  const [data, outside] = [`${node.dir}/data`, `${node.dir}/outside`];
  plantCanary(data);
  plantCanary(outside);
  await node.manager.apply(claimed('pv', data));
  return { node, data, outside };
}
const dataPod = (name, ...subPaths) =>
  pod(name, [usingClaim('pv')], mounting(...subPaths.map((subPath) => ({ subPath }))));

t.test('directories and files are bound, and teardown leaves their data', async (t) => {
  const { node, data } = await nodeWithData(t);
  fs.chmodSync(data, 0o2775);
  const { status, sources } = await node.up([dataPod('p', 'nested', 'canary.txt', 'new/er/', '.')]);
  t.equal(sources[1], `${node.root}/pods/${status.uid}/volume-subpaths/pv/c/1`);
  t.strictSame(snapshot(sources[0]), snapshot(`${data}/nested`));
  t.equal(read(sources[1]), 'must survive\n');
  t.same([`${data}/new`, sources[2]].map(modeOf), [0o2775, 0o2775], "made with the root's mode");
  const planted = snapshot(data);
  t.strictSame(snapshot(sources[3]), planted);

  await node.down('p');
  t.same([mountsUnder(node.root), fs.readdirSync(`${node.root}/pods`)], [[], []]);
  t.strictSame(snapshot(data), planted);
});

t.test('binds follow the pod, are adopted at a restart, and come back', async (t) => {
  const { node, data } = await nodeWithData(t);
  const planted = snapshot(data);
  const { sources } = await node.up([dataPod('p', 'nested', 'canary.txt')]);
  const mounts = mountsUnder(node.root);
  await node.restart();
  await node.up([...claimed('pv', data), dataPod('p', 'nested', 'canary.txt')]);
  t.same(mountsUnder(node.root), mounts);

  umount(sources[1]);
  await eventually(() => read(sources[1]) === 'must survive\n');

  await node.change([dataPod('p', 'canary.txt')]);
  t.equal(read(sources[0]), 'must survive\n', 'a directory became a file');
  t.notOk(fs.existsSync(sources[1]));

  await node.restart();
  await node.up([...claimed('pv', data), dataPod('p')]);
  t.equal(mountsUnder(node.root).length, 1, 'none is wanted any more');
  t.strictSame(snapshot(data), planted);
});

for (const medium of ['', 'Memory']) {
  t.test(`nothing changes in a foreign mount on an emptyDir of medium "${medium}"`, async (t) => {
    const node = await startNode(t);
    const foreign = mountTmpfs(`${node.dir}/foreign`, { options: ['size=1m'] });
    const planted = plantCanary(foreign);
    const [mounted] = mountsUnder(foreign);
    const using = (subPath, rest) =>
      pod('p', [{ name: 'v', emptyDir: { medium } }], { ...mounting({ subPath }), ...rest });
    const { path, sources } = await node.up([using('made')]);
    await node.restart(() => {
      if (medium) umount(path);
      bind(foreign, path);
    });

    const securityContext = { fsGroup: process.getgid() };
    await node.manager.apply([using('made', { securityContext })]);
    t.match(await node.stuck('p', 'FailedSubPath'), { message: /someone else's mount/ });
    await node.change([using('nested', { securityContext })]);
    t.strictSame(snapshot(sources[0]), snapshot(`${foreign}/nested`), 'what exists is bound');
    await node.down('p');
    t.strictSame(snapshot(foreign), planted);
    t.same(mountsUnder(foreign), [mounted], 'its size too');
  });
}

t.test('an orphan with only a subPath is unmounted, and not deleted through', async (t) => {
  const { node, data } = await nodeWithData(t);
  const planted = snapshot(data);
  const { path } = await node.up([dataPod('p', 'nested', 'canary.txt')]);
  await node.restart(() => {
    umount(path);
    for (const up of ['', '/..', '/../..']) fs.rmdirSync(new URL(`file://${path}${up}`));
  });
  await node.manager.replaceAll([]);
  await node.settled();
  t.same([mountsUnder(node.root), fs.readdirSync(`${node.root}/pods`)], [[], []]);
  t.strictSame(snapshot(data), planted);
});

t.test('read-only', async (t) => {
  const { node } = await nodeWithData(t);
  const mounts = mounting({ subPath: 'nested', readOnly: true }, { subPath: 'nested' });
  const { sources } = await node.up([pod('p', [usingClaim('pv')], mounts)]);
  t.throws(() => fs.writeFileSync(`${sources[0]}/f`, ''), { code: 'EROFS' });
  t.doesNotThrow(() => fs.writeFileSync(`${sources[1]}/f`, ''));

  const readOnly = [usingClaim('pv', { readOnly: true })];
  await node.manager.apply([pod('q', readOnly, mounting({ subPath: 'missing' }))]);
  t.match(await node.stuck('q', 'FailedSubPath'), { message: /read-only/ });
});

t.test("a hostPath's subPath may lie on another mount, which stays", async (t) => {
  const { node, data } = await nodeWithData(t);
  const planted = plantCanary(`${mountTmpfs(`${data}/disk`)}/part`);
  fs.symlinkSync(`${data}/disk`, `${data}/absolute`);
  const volumes = [{ name: 'v', hostPath: { path: data } }];
  const { sources } = await node.up([pod('p', volumes, mounting({ subPath: 'absolute/part' }))]);
  t.strictSame(snapshot(sources[0]), planted);
  await node.down('p');
  t.same(mountsUnder(node.root), []);
  t.strictSame(snapshot(`${data}/disk/part`), planted);
});

t.test('a replaced source is bound again, and a running container keeps the old', async (t) => {
  const node = await startNode(t);
  const items = [
    { key: 'k', path: 'k' },
    { key: 'k', path: 'dir/k' },
  ];
  const volumes = [{ name: 'v', configMap: { name: 'c', items } }];
  const { sources } = await node.up([
    configMap('c', { k: 'old' }),
    pod('p', volumes, mounting({ subPath: 'k' }, { subPath: 'dir' })),
  ]);
  const opened = fs.openSync(`${node.status('p').volumes[0].path}/k`);
  t.teardown(() => fs.closeSync(opened));
  const container = await holdInContainer(t, sources[1]);

  await node.change([configMap('c', { k: 'new' })]);
  t.same([read(sources[0]), read(`${sources[1]}/k`)], ['new', 'new']);
  t.notMatch(JSON.stringify(mountsUnder(node.root)), 'deleted');
  t.equal(mountsUnder(node.root).length, 2);
  t.equal(read(opened), 'old');
  t.match(mountsUnder('/data', { pid: container.pid }), [{ root: /dir\/\/deleted$/ }]);
});

t.test('a key that comes later replaces the directory made for it', async (t) => {
  const node = await startNode(t);
  const volumes = [{ name: 'v', secret: { secretName: 's' } }];
  const { sources } = await node.up([
    secret('s', {}),
    pod('p', volumes, mounting({ subPath: 'k' })),
  ]);
  t.ok(fs.statSync(sources[0]).isDirectory());
  await node.change([secret('s', { k: 'late' })]);
  t.equal(read(sources[0]), 'late');
});

t.test('symlinks work inside the volume, and none leads out', async (t) => {
  const { node, data, outside } = await nodeWithData(t);
  const planted = snapshot(outside);
  const links = { up: '../outside', absolute: outside, chain: 'nested/../up', loop: 'loop' };
  for (const [name, target] of Object.entries(links)) fs.symlinkSync(target, `${data}/${name}`);

  for (const [at, subPath] of ['up', 'absolute', 'chain/nested', 'up/made'].entries()) {
    await node.manager.apply([dataPod(`p${at}`, subPath)]);
    t.match(await node.stuck(`p${at}`, 'SubPathEscapes'), { phase: 'pending' }, subPath);
  }
  await node.manager.apply([dataPod('loop', 'loop'), dataPod('file', 'canary.txt/below')]);
  t.match(await node.stuck('loop', 'FailedSubPath'), { message: /loop/ });
  t.match(await node.stuck('file', 'FailedSubPath'), { message: /no directory/ });
  t.notMatch(JSON.stringify(mountsUnder(node.root)), 'volume-subpaths');
  t.strictSame(snapshot(outside), planted);

  const { sources } = await node.up([dataPod('inside', 'nested/link')]);
  t.equal(read(sources[0]), 'must survive\n');
});

const SWAPPER = `
  const { renameSync } = require('node:fs');
  const data = require('node:worker_threads').workerData;
  const move = (from, to) => { try { renameSync(data + from, data + to); } catch {} };
  // Pauses of every length, so that a swap falls between any two steps of a setup.
  const idle = new Int32Array(new SharedArrayBuffer(4));
  const pause = () => Atomics.wait(idle, 0, 0, 50 * Math.random() ** 6);
  for (;;) {
    for (const name of ['/real', '/link']) {
      move(name, '/swapped');
      pause();
      move('/swapped', name);
    }
  }`;

t.test('a directory that keeps turning into a symlink never leads out', async (t) => {
  const { node, data, outside } = await nodeWithData(t);
  const planted = snapshot(outside);
  fs.mkdirSync(`${data}/real/nested`, { recursive: true });
  fs.symlinkSync(outside, `${data}/link`);
  // Read-only, or the first attempt to find the name missing would end the race with a mkdir.
  const volumes = [usingClaim('pv', { readOnly: true })];
  const swapper = new Worker(SWAPPER, { eval: true, workerData: data });
  t.teardown(() => swapper.terminate());

  const outcomes = new Set();
  const roots = new Set();
  for (let round = 0; round < 5 || outcomes.size < 2; round++) {
    const names = Array.from({ length: 20 }, (_, at) => `p${at}`);
    const pods = names.map((name) => pod(name, volumes, mounting({ subPath: 'swapped/nested' })));
    await node.manager.apply(pods);
    const statuses = await eventually(() => {
      const all = node.manager.status().pods.map((status) => status.volumes[0]);
      const isOpen = ({ phase, reason }) => phase !== 'ready' && !/SubPath/.test(reason);
      assert.deepEqual(all.filter(isOpen), []);
      return all;
    });
    for (const { phase } of statuses) outcomes.add(phase);
    for (const { root } of mountsUnder(node.root)) roots.add(root);
    await Promise.all(names.map(node.down));
  }
  t.same(
    [...roots].filter((root) => !root.includes('/data')),
    [],
  );
  t.strictSame(snapshot(outside), planted);
});

const remake = (directory, text) => {
  fs.rmSync(directory, { recursive: true });
  fs.mkdirSync(directory);
  fs.writeFileSync(`${directory}/f`, text);
};

t.test('a directory that was deleted and remade is bound again', async (t) => {
  const { node, data } = await nodeWithData(t);
  const { sources } = await node.up([dataPod('p', 'db', 'nested')]);
  const others = () => mountsUnder(node.root).filter(({ target }) => target !== sources[0]);
  const before = others();
  const ways = {
    apply: () => node.change([dataPod('p', 'db', 'nested')]),
    waitForPod: () => node.ready('p'),
    prepareContainer: () => node.manager.prepareContainer({ name: 'p' }, 'c', PATIENCE),
  };
  for (const [way, ask] of Object.entries(ways)) {
    remake(`${data}/db`, way);
    const asked = ask();
    t.equal(node.status('p').phase, 'ready', 'it is ready meanwhile');
    await asked;
    t.equal(read(`${sources[0]}/f`), way);
  }
  t.same(others(), before);
  t.match(await node.manager.waitForPod({ name: 'p' }, { timeoutMs: 0 }), { phase: 'ready' });
});

t.test("so is a local volume's own directory", async (t) => {
  const { node, data } = await nodeWithData(t);
  const { path } = await node.up([dataPod('p', undefined)]);
  for (const text of ['new', 'newer']) {
    // This leaves the table current, so that it is not read again.
    await node.ready('p');
    remake(data, text);
    await node.manager.prepareContainer({ name: 'p' }, 'c', PATIENCE);
    t.equal(read(`${path}/f`), text);
  }
});

t.test('so is a directory that was moved away and remade', async (t) => {
  const { node, data } = await nodeWithData(t);
  const { sources } = await node.up([dataPod('p', 'db')]);
  for (const text of ['new', 'newer']) {
    await node.ready('p');
    fs.renameSync(`${data}/db`, `${data}/before-${text}`);
    fs.mkdirSync(`${data}/db`);
    fs.writeFileSync(`${data}/db/f`, text);
    await node.manager.prepareContainer({ name: 'p' }, 'c', PATIENCE);
    t.equal(read(`${sources[0]}/f`), text);
  }
});

t.test('starting a container leaves the modes that the pod chose', async (t) => {
  const node = await startNode(t);
  const spec = { ...mounting({ subPath: 'a' }), securityContext: { fsGroup: process.getgid() } };
  const { path } = await node.up([pod('p', [{ name: 'v', emptyDir: {} }], spec)]);
  fs.writeFileSync(`${path}/key`, '', { mode: 0o600 });
  fs.chmodSync(path, 0o700);
  await node.manager.prepareContainer({ name: 'p' }, 'c', PATIENCE);
  t.same([path, `${path}/key`].map(modeOf), [0o700, 0o600]);
});

t.test('a deferred subPath is what an init container made of it', async (t) => {
  const node = await startNode(t);
  const deferring = (value) =>
    withMetadata(
      pod('p', [{ name: 'v', emptyDir: {} }], {
        ...mounting({ subPath: 'etc/app.conf' }, { subPath: 'cache' }),
        initContainers: [{ name: 'init', volumeMounts: [{ name: 'v', mountPath: '/v' }] }],
      }),
      { annotations: { 'mountwarden/defer-sub-paths': value } },
    );
  const sourcesOf = async (name) =>
    (await node.manager.prepareContainer({ name: 'p' }, name, PATIENCE)).mounts.map(
      ({ source }) => source,
    );
  await t.rejects(node.up([deferring('yes')]), /defer-sub-paths must be "true" or "false"/);

  await node.manager.apply(deferring('true'));
  const [whole] = await sourcesOf('init');
  await node.restart();
  await node.up([deferring('true')]);
  t.same(fs.readdirSync(whole), []);
  fs.mkdirSync(`${whole}/etc`);
  fs.writeFileSync(`${whole}/etc/app.conf`, 'made');

  const [file, cache] = await sourcesOf('c');
  t.equal(read(file), 'made');
  t.equal(fs.statSync(cache).ino, fs.statSync(`${whole}/cache`).ino, 'what is missing is made');
  const mounts = mountsUnder(node.root);
  await node.restart();
  await node.up([deferring('true')]);
  t.same(mountsUnder(node.root), mounts);

  fs.rmdirSync(`${whole}/cache`);
  await node.ready('p');
  t.notOk(fs.existsSync(cache), 'a bind of what has gone is not left to be used');
  await t.rejects(sourcesOf('other'), { code: 'ContainerNotFound' });
  await node.down('p');
  t.same([mountsUnder(node.root), fs.readdirSync(`${node.root}/pods`)], [[], []]);
});

againWithout(t, import.meta.filename, ['fanotify']);
