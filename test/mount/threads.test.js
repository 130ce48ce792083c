import { once } from 'node:events';
import { readdirSync, writeFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import t from 'tap';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { open, step } from '../../dist/mount/steps.js';
import {
  eventually,
  fuseServer,
  holdInContainer,
  holdNamespaceCopy,
  mountsUnder,
  needsRoot,
  scratch,
} from '../support/index.js';
import { againWithout, directory, targetsUnder } from './helpers.js';
import { createMounter, isMountPoint } from 'mountwarden';

function startWorker(main, workerData) {
  const script = `const { parentPort, workerData } = require('node:worker_threads');
    import(${JSON.stringify(import.meta.resolve('mountwarden'))})
      .then((library) => (${main})(library, workerData))
      .then((result) => parentPort.postMessage(result));`;
  return new Worker(script, { eval: true, workerData });
}

t.test('works in several workers at once', async (t) => {
  const dir = scratch(t);
  const cycle = async (library, target) => {
    await library.mount({ target, type: 'tmpfs' });
    const seen = [
      library.isMountPointSync(target),
      (await library.listMounts({ under: target })).length,
    ];
    await library.cleanupMountPoint(target);
    return seen;
  };
  const workers = [1, 2, 3].map((n) => startWorker(cycle, directory(`${dir}/${n}`)));
  const exits = workers.map((worker) => once(worker, 'exit'));
  for (const [seen] of await Promise.all(workers.map((worker) => once(worker, 'message')))) {
    t.same(seen, [true, 1]);
  }
  t.same(await Promise.all(exits), [[0], [0], [0]]);
  t.same(readdirSync(dir), []);
});

t.test('a worker can be terminated with a call stuck', needsRoot('FUSE'), async (t) => {
  const server = await fuseServer(t, `${scratch(t)}/served`);
  await server.silence();
  const worker = startWorker(
    (library, path) => Promise.all([library.watchMounts().next(), library.isMountPoint(path)]),
    `${server.path}/a`,
  );
  await eventually(() => server.swallowed() > 0);
  t.equal(await worker.terminate(), 1);
  // The call now returns, to a worker that is no more.
  await server.die();
  t.equal(await isMountPoint('/'), true);
});

t.test('a mounter acts in its namespace and no other', async (t) => {
  const dir = scratch(t);
  const [volume, bound] = [directory(`${dir}/volume`), directory(`${dir}/bound`)];
  const { pid, namespace } = await holdNamespaceCopy(t);
  const mounter = createMounter({ mountNamespace: namespace });
  const events = mounter.watchMounts({ under: dir });
  await mounter.mount({ target: volume, type: 'tmpfs' });
  await mounter.bindMount({ source: volume, target: bound, readOnly: true });
  t.same([targetsUnder(dir, { pid }), mountsUnder(dir)], [[bound, volume], []]);
  t.match((await events.next()).value, { type: 'mounted', entry: { target: volume } });
  t.same(
    [
      await mounter.isMountPoint(volume),
      mounter.isMountPointSync(volume),
      await isMountPoint(volume),
    ],
    [true, true, false],
  );
  t.equal(await mounter.probeMount(volume, { timeoutMs: 60_000 }), 'mounted');
  t.equal(mounter.listMountsSync({ under: dir }).length, 2);
  t.match(await mounter.mountRefs(volume), [{ target: bound, options: ['ro'] }]);
  t.same((await mounter.findHolders(volume)).holders, []);

  const inside = `/proc/${pid}/root${volume}`;
  writeFileSync(`${directory(`${inside}/tree`)}/file`, '');
  await mounter.removeTree(`${volume}/tree`);
  t.same(readdirSync(inside), []);
  await mounter.unmount(bound);
  await mounter.cleanupMountPoint(volume);
  t.same(mountsUnder(dir, { pid }), []);
  await t.rejects(mounter.isMountPoint('relative'), TypeError);

  await events.return();
  const pending = mounter.watchMounts().next();
  mounter.close();
  await t.rejects(pending, /closed/);
  await t.rejects(mounter.isMountPoint('/'), /closed/);
});

t.test('a mounter works in a namespace that has no /proc', async (t) => {
  const { pid, namespace } = await holdInContainer(t, scratch(t));
  const mounter = createMounter({ mountNamespace: namespace });
  t.teardown(mounter.close);
  await mounter.bindMount({ source: '/data', target: '/data', readOnly: true });
  t.same((await mounter.listMounts()).map(({ target }) => target).toSorted(), [
    '/',
    '/data',
    '/data',
  ]);
  // Any overlay or loop device on the machine is below "/" too.
  t.ok((await mounter.findHolders('/')).holders.some((holder) => holder.pid === pid));
  await mounter.cleanupMountPoint('/data');
  t.same(targetsUnder('/', { pid }), ['/']);
});

t.test('refuses what is not a mount namespace', async (t) => {
  t.throws(() => createMounter({ mountNamespace: '/missing' }), { code: 'ENOENT' });
  const path = '/proc/self/ns/uts';
  t.throws(() => createMounter({ mountNamespace: path }), {
    path,
    message: /not a mount namespace/,
  });
});

t.test('no step returns a descriptor from a child', async (t) => {
  for (const name of ['keep', 'openMountInfo', 'openMemoryFile', 'openStopPipe']) {
    const run = MountNamespace.own.run([open('/'), step(name)], { isolation: true });
    await t.rejects(run, { message: /can't return a descriptor/ }, name);
  }
});

againWithout(t, import.meta.filename);
