import { readFileSync, renameSync } from 'node:fs';
import fc from 'fast-check';
import t from 'tap';
import { bind, eventually, mountTmpfs, run, scratch, umount } from '../support/index.js';
import { againWithout, directory } from './helpers.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { addon } from '../../dist/mount/native/addon.js';
import { createPool } from '../../dist/mount/native/dispatch.js';
import { ReadingTracker } from '../../dist/mount/table/reading-tracker.js';
import { listMounts, mount, parseMountInfo, unmount, watchMounts } from 'mountwarden';

const { index } = MountNamespace.own;
const byId = (entries) => entries.toSorted((a, b) => a.id - b.id);
const placement = (entries) =>
  byId(entries).map(({ id, parentId, target }) => [id, parentId, target]);
const fromKernel = (dir) =>
  parseMountInfo(readFileSync('/proc/self/mountinfo')).filter(({ target }) =>
    target.startsWith(`${dir}/`),
  );

async function take(events, count) {
  const taken = [];
  while (taken.length < count) {
    const { type, entry } = (await events.next()).value;
    taken.push(`${type} ${entry.target}`);
  }
  return taken;
}

t.test('a read of the table that fails at its start is not the last', async (t) => {
  const tracker = new ReadingTracker(createPool(null, 4), () => {});
  t.teardown(() => tracker.close());
  const { runSync } = addon;
  addon.runSync = () => ({ errno: 12, syscall: 'poll', path: '', detail: '' });
  const failing = tracker.reload();
  addon.runSync = runSync;
  await t.rejects(failing, { code: 'ENOMEM' });
  const target = mountTmpfs(`${scratch(t)}/new`);
  t.equal((await tracker.current()).at(target).length, 1);
});

t.test('follows random mounts, binds, moves, remounts, renames and unmounts', async (t) => {
  const paths = ['a', 'b', 'c', 'a/x', 'a/y', 'b/x', 'a/x/z'];
  const changes = {
    mount: (target) => mount({ target, type: 'tmpfs' }),
    mountShared: (target) => mount({ target, type: 'tmpfs', options: ['shared'] }),
    bind: (target, source) => mount({ source, target, options: ['bind', 'shared'] }),
    move: (target, source) => mount({ source, target, options: ['move'] }),
    remount: (target) => mount({ target, options: ['remount', 'bind', 'noexec'] }),
    makePrivate: (target) => mount({ target, options: ['rprivate'] }),
    detach: (target) => unmount(target, { detach: true }),
    rename: async (target, source) => renameSync(source, `${target}-renamed`),
  };
  const path = fc.constantFrom(...paths);
  const change = fc.tuple(fc.constantFrom(...Object.keys(changes)), path, path);
  const applied = new Set();
  for (let seed = 0; seed < 8; seed++) {
    const dir = scratch(t);
    const expected = [];
    const actual = [];
    for (const [name, target, source] of fc.sample(change, { seed, numRuns: 40 })) {
      await changes[name](directory(`${dir}/${target}`), directory(`${dir}/${source}`)).then(
        () => applied.add(name),
        (error) => {
          // The kernel refuses many of these.
          if (!error.syscall) throw error;
        },
      );
      // Every change of place but a rename raises an event.
      if (name !== 'rename') {
        actual.push(placement((await index.current()).under(dir)));
        expected.push(placement(fromKernel(dir)));
      }
      actual.push(byId(await listMounts({ under: dir })));
      expected.push(byId(fromKernel(dir)));
      if (name === 'rename') await index.reload();
    }
    const first = actual.findIndex(
      (each, i) => JSON.stringify(each) !== JSON.stringify(expected[i]),
    );
    t.strictSame(actual.at(first), expected.at(first), `seed ${seed}`);
  }
  t.same([...applied].toSorted(), Object.keys(changes).toSorted());
});

t.test('a mount that moves takes its submounts along', async (t) => {
  const dir = scratch(t);
  mountTmpfs(`${mountTmpfs(`${dir}/from`)}/inner`);
  await index.current();
  run('mount', ['-n', '--move', `${dir}/from`, directory(`${dir}/to`)]);
  t.same(placement((await index.current()).under(dir)), placement(fromKernel(dir)));
});

t.test('a mount that comes and goes beneath another changes its parent', async (t) => {
  const dir = scratch(t);
  const shared = mountTmpfs(`${dir}/shared`, { options: ['shared'] });
  run('mount', ['-n', '--make-slave', bind(shared, `${dir}/slave`)]);
  for (let i = 0; i < 3; i++) mountTmpfs(`${dir}/slave/x`);
  await index.current();
  const [add, remove] = [() => mountTmpfs(`${shared}/x`), () => umount(`${shared}/x`)];
  for (const burst of [[add], [add, add], [remove], [remove, add], [remove, remove]]) {
    for (const change of burst) change();
    t.same(placement((await index.current()).under(dir)), placement(fromKernel(dir)));
  }
});

if (index.followsEvents) {
  t.test(
    'a passing shortage of descriptors is told, and costs events only meanwhile',
    async (t) => {
      const namespace = new MountNamespace(null);
      t.teardown(() => namespace.release());
      const { runSync } = addon;
      addon.runSync = (pool, steps) =>
        steps[0][0] === 'openMountEvents'
          ? { errno: 24, syscall: 'fanotify_init', path: '', detail: '' }
          : runSync(pool, steps);
      const { followsEvents, shortage } = namespace.index;
      addon.runSync = runSync;
      t.match({ followsEvents, shortage }, { followsEvents: false, shortage: { code: 'EMFILE' } });
      await eventually(() => namespace.index.followsEvents);
      t.equal(namespace.index.shortage, undefined);
    },
  );

  t.test('events that were read before a failure are not lost', async (t) => {
    const dir = scratch(t);
    await index.current();
    mountTmpfs(`${dir}/new`);
    const { runSync } = addon;
    addon.runSync = (pool, steps) =>
      steps[0][0] === 'statMounts'
        ? { errno: 12, syscall: 'statmount', path: '', detail: '' }
        : runSync(pool, steps);
    const failed = index.current();
    addon.runSync = runSync;
    await t.rejects(failed, { code: 'ENOMEM' });
    t.same(placement((await index.current()).under(dir)), placement(fromKernel(dir)));
  });

  t.test('a change at the top of a stack reads none of the layers below again', async (t) => {
    const path = `${scratch(t)}/stack`;
    for (let i = 0; i < 3; i++) mountTmpfs(path);
    // An entry that is read again gets new arrays.
    const layers = (await index.current()).at(path).map((entry) => [entry, entry.options]);
    for (const change of [mountTmpfs, umount]) {
      change(path);
      await index.current();
    }
    t.same(
      layers.map(([entry, options]) => entry.options === options),
      [true, true, true],
    );
  });
}

t.test("recovers when the kernel's queue of events overflows", async (t) => {
  const dir = scratch(t);
  const tree = mountTmpfs(`${dir}/tree`);
  for (let i = 0; i < 9; i++) bind(tree, `${tree}/${i}`, { recursive: true });
  const gone = mountTmpfs(`${dir}/watched/gone`);
  const events = watchMounts({ under: `${dir}/watched` });
  t.teardown(() => events.return());
  // Nothing reads the queue, of 16,384 events, while these calls block the event loop.
  for (let i = 0; i < 17; i++)
    umount(bind(tree, `${dir}/copy`, { recursive: true }), { lazy: true });
  const late = mountTmpfs(`${dir}/watched/late`);
  umount(gone);
  t.same((await take(events, 2)).toSorted(), [`mounted ${late}`, `unmounted ${gone}`]);
  t.equal(
    JSON.stringify(placement((await index.current()).under(dir))),
    JSON.stringify(placement(fromKernel(dir))),
  );
});

t.test('watchMounts reports changes under a path, from the moment of the call', async (t) => {
  const dir = scratch(t);
  mountTmpfs(`${dir}/watched/before`);
  const controller = new AbortController();
  const events = watchMounts({ under: `${dir}/watched`, signal: controller.signal });
  mountTmpfs(`${dir}/watched-not`);
  const path = mountTmpfs(`${dir}/watched/a`, { source: 'named' });
  t.match((await events.next()).value, {
    type: 'mounted',
    entry: { target: path, source: 'named' },
  });
  umount(path);
  t.same(await take(events, 1), [`unmounted ${path}`]);
  await mount({ target: path, type: 'tmpfs' });
  await unmount(path);
  t.same(await take(events, 2), [`mounted ${path}`, `unmounted ${path}`], 'our own, unread');
  const pending = events.next();
  controller.abort();
  t.same(await pending, { done: true, value: undefined });
});

t.test('watchMounts takes a directory that does not exist yet', async (t) => {
  const under = `${scratch(t)}/not/yet`;
  const events = watchMounts({ under });
  const first = events.next();
  mountTmpfs(under);
  t.equal((await first).value.entry.target, under);
  const pending = events.next();
  await events.return();
  t.ok((await pending).done);
});

againWithout(t, import.meta.filename, ['statmount']);
