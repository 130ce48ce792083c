import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import t from 'tap';
import { cleanUp, disk, eventually, mountTmpfs, needsRoot } from '../../support/index.js';
import { plantCanary, run, scratch, snapshot } from '../../support/index.js';
import { claimed, modeOf, pod, read, startNode, usingClaim } from '../../support/volumes.js';

const ROOT = needsRoot('other groups');
const groupOf = (path) => fs.lstatSync(path).gid;
const grouped = (name, fsGroup, fsGroupChangePolicy, rest) =>
  pod(name, [usingClaim('pv', rest)], { securityContext: { fsGroup, fsGroupChangePolicy } });

const entriesOutside = (gid, dir) =>
  ['', ...fs.readdirSync(dir, { recursive: true })].filter(
    (name) => groupOf(`${dir}/${name}`) !== gid,
  );

/** Until the thaw that it gives, a chown waits, so a walk is slow however fast the machine. */
function freeze(t, path) {
  run('fsfreeze', ['--freeze', path]);
  return cleanUp(t, () => run('fsfreeze', ['--unfreeze', path]));
}

async function nodeWithData(t) {
  const node = await startNode(t);
  const data = `${node.dir}/data`;
  plantCanary(data);
  await node.manager.apply(claimed('pv', data));
  return { node, data };
}

t.test('an emptyDir passes its group on to new files', ROOT, async (t) => {
  const node = await startNode(t);
  const volumes = ['', 'Memory'].map((medium, at) => ({ name: `v${at}`, emptyDir: { medium } }));
  const { status } = await node.up([pod('p', volumes, { securityContext: { fsGroup: 2000 } })]);
  const paths = status.volumes.map(({ path }) => path);
  t.same(paths.map(modeOf), [0o2777, 0o3777]);
  for (const path of paths) {
    fs.writeFileSync(`${path}/f`, '');
    t.equal(groupOf(`${path}/f`), 2000);
  }
});

t.test('the walk follows no symlink and enters no mount', ROOT, async (t) => {
  const node = await startNode(t);
  const volumes = [{ name: 'v', emptyDir: {} }];
  const { path } = await node.up([pod('p', volumes)]);
  plantCanary(path);
  const untouched = [`${node.dir}/outside`, mountTmpfs(`${path}/mount`)];
  const planted = untouched.map(plantCanary);
  fs.symlinkSync(untouched[0], `${path}/out`);

  await node.change([pod('p', volumes, { securityContext: { fsGroup: 2000 } })]);
  const inside = ['.hidden', 'nested', 'out'].map((name) => `${path}/${name}`);
  t.same(inside.map(groupOf), [2000, 2000, 2000]);
  t.same(inside.map(modeOf), [0o660, 0o2775, 0o777]);
  t.strictSame(untouched.map(snapshot), planted);
});

t.test('a directory large enough for two threads is changed whole', ROOT, async (t) => {
  const { node, data } = await nodeWithData(t);
  const planted = plantCanary(`${node.dir}/outside`);
  for (let i = 0; i < 1500; i++) {
    if (i % 10 === 0) fs.symlinkSync(`${node.dir}/outside/.hidden`, `${data}/${i}`);
    else fs.writeFileSync(`${data}/${i}`, '');
  }
  await node.up([grouped('p', 2000)]);
  t.same(entriesOutside(2000, data), []);
  t.strictSame(snapshot(`${node.dir}/outside`), planted);
});

t.test('a setuid file keeps its bit when two threads meet at its hard links', ROOT, async (t) => {
  const { node, data } = await nodeWithData(t);
  const files = Array.from({ length: 1000 }, (_, i) => `${data}/${i}`);
  for (const file of files) {
    fs.writeFileSync(file, '');
    for (const link of ['a', 'b', 'c']) fs.linkSync(file, `${file}${link}`);
  }
  let changedWrongly = 0;
  for (let fsGroup = 2000; fsGroup < 2015; fsGroup++) {
    for (const file of files) fs.chmodSync(file, 0o4755);
    await node.up([grouped('p', fsGroup)]);
    changedWrongly += files.filter((file) => modeOf(file) !== 0o4775).length;
  }
  t.equal(changedWrongly, 0);
});

t.test('OnRootMismatch trusts the root, and Always does not', ROOT, async (t) => {
  const { node, data } = await nodeWithData(t);
  const groupAfter = async (...settings) => {
    await node.up([grouped('p', ...settings)]);
    await node.down('p');
    return groupOf(`${data}/canary.txt`);
  };
  t.equal(await groupAfter(2000, 'OnRootMismatch'), 2000);
  fs.chownSync(`${data}/canary.txt`, 0, 7);
  t.equal(await groupAfter(2000, 'OnRootMismatch'), 7);
  t.equal(await groupAfter(2000, 'Always'), 2000);
});

t.test('a volume that is read-only, or in use by another pod, is not changed', ROOT, async (t) => {
  const { node, data } = await nodeWithData(t);
  const planted = snapshot(data);
  await node.up([grouped('reader', 2000, 'Always', { readOnly: true })]);
  await node.up([grouped('second', 3000)]);
  t.strictSame(snapshot(data), planted);
});

t.test('a pod that joins with another group is warned, once', ROOT, async (t) => {
  const { node, data } = await nodeWithData(t);
  await node.up([grouped('first', 2000)]);
  await node.up([grouped('same', 2000)]);
  await node.up([grouped('other', 3000)]);
  const planted = snapshot(data);
  await Promise.all(['first', 'same'].map(node.down));
  await node.restart();
  await node.up([...claimed('pv', data), grouped('other', 3000)]);
  t.strictSame(snapshot(data), planted, 'and it runs on with what it had');
  const warnings = node.events.filter(({ type }) => type === 'Warning');
  t.match(warnings, [
    { reason: 'FsGroupNotApplied', pod: { name: 'other' }, message: /group 2000.*fsGroup 3000/ },
  ]);
  t.equal(warnings.length, 1);
});

t.test('a second mount of a claim in a running pod brings no second walk', ROOT, async (t) => {
  const { node, data } = await nodeWithData(t);
  await node.up([grouped('p', 2000)]);
  fs.chmodSync(`${data}/.hidden`, 0o600);
  const twice = (fsGroup) =>
    pod('p', [usingClaim('pv'), { ...usingClaim('pv'), name: 'w' }], {
      securityContext: { fsGroup },
    });
  await node.up([twice(2000)]);
  t.equal(modeOf(`${data}/.hidden`), 0o600);
  await node.up([twice(3000)]);
  t.same(entriesOutside(3000, data), [], 'but a new group does');
});

t.test('a walk that was cut short is repeated, though the root matches', ROOT, async (t) => {
  const node = await startNode(t);
  const { path } = disk(t, { at: `${node.dir}/disk` });
  for (let i = 0; i < 2000; i++) fs.writeFileSync(`${path}/${i}`, '');
  fs.chownSync(path, 0, 2000);
  fs.chmodSync(path, 0o2775);
  const objects = [...claimed('pv', path), grouped('p', 2000)];
  const thaw = freeze(t, path);
  await node.manager.apply(objects);
  await node.stuck('p', 'ApplyingFsGroup');
  const closed = node.manager.close();
  await setImmediate();
  thaw();
  await closed;
  t.not(entriesOutside(2000, path).length, 0);
  await node.open();
  await node.up(objects);
  t.same(entriesOutside(2000, path), []);
  await node.down('p');
});

t.test('of pods that start together, one walks and the others wait for it', ROOT, async (t) => {
  const node = await startNode(t);
  const { path } = disk(t, { at: `${node.dir}/disk` });
  plantCanary(path);
  const thaw = freeze(t, path);
  await node.manager.apply([...claimed('pv', path), grouped('first', 2000)]);
  await node.stuck('first', 'ApplyingFsGroup');
  await node.manager.apply([grouped('second', 3000), grouped('third', 4000)]);
  for (const name of ['second', 'third']) {
    t.match((await node.stuck(name, 'ApplyingFsGroup')).message, /another pod/);
  }
  await node.manager.delete({ kind: 'Pod', name: 'third' });
  await eventually(() => node.status('third')?.volumes[0]?.reason !== 'ApplyingFsGroup');
  thaw();
  await node.settled();
  t.same(entriesOutside(2000, path), []);

  await Promise.all(['first', 'second'].map(node.down));
  await node.up([grouped('later', 5000)]);
  t.same(entriesOutside(5000, path), []);
  await node.down('later');
});

t.test('a file that cannot be changed is a warning', ROOT, async (t) => {
  const node = await startNode(t);
  const { path } = disk(t, { at: `${node.dir}/disk` });
  plantCanary(path);
  run('chattr', ['+i', `${path}/canary.txt`]);
  await node.up([...claimed('pv', path), grouped('p', 2000)]);
  t.equal(groupOf(`${path}/nested/data.bin`), 2000);
  const warning = node.events.find(({ reason }) => reason === 'FsGroupIncomplete');
  t.match(warning, { type: 'Warning', message: /canary\.txt/ });
  await node.down('p');
});

const MANAGER = `
  import { VolumeManager } from 'mountwarden/volumes';
  const manager = await VolumeManager.open({ root: process.argv[1], concurrency: 1 });
  process.on('message', async (objects) => {
    await manager.apply(objects);
    process.send(manager.status().pods);
  });
  process.send('open');`;

t.test('a walk that is held up, then killed half-way', ROOT, async (t) => {
  const dir = scratch(t);
  const { path: data } = disk(t, { at: `${dir}/disk` });
  plantCanary(data);
  const entries = entriesOutside(2000, data).length;
  const objects = [...claimed('pv', data), grouped('p', 2000, 'OnRootMismatch')];
  const thaw = freeze(t, data);

  const child = spawn(process.execPath, ['--input-type=module', '-e', MANAGER, `${dir}/root`], {
    cwd: import.meta.dirname,
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  const exited = once(child, 'exit');
  cleanUp(t, () => child.kill('SIGKILL'));
  await once(child, 'message');
  const volumeOf = async (name, applied = []) => {
    child.send(applied);
    const [pods] = await once(child, 'message');
    return pods.find((status) => status.name === name).volumes[0];
  };
  await volumeOf('p', objects);
  await eventually(async () => (await volumeOf('p')).reason === 'ApplyingFsGroup');
  await volumeOf('other', [pod('other', [{ name: 'v', emptyDir: {} }])]);
  await eventually(async () => (await volumeOf('other')).phase === 'ready');
  t.match(await volumeOf('p'), { phase: 'pending', message: /group 2000: \d+ so far/ });

  // The chown that waits can't be killed, so it lands at the thaw, and no other follows it.
  const tasks = `/proc/${child.pid}/task`;
  const isBlocked = (task) => /^State:\s+D/m.test(read(`${tasks}/${task}/status`));
  await eventually(() => fs.readdirSync(tasks).some(isBlocked));
  child.kill('SIGKILL');
  thaw();
  await exited;
  t.equal(entriesOutside(2000, data).length, entries - 1);
  t.equal(groupOf(data), 0, 'the root changes last');

  const node = await startNode(t, { dir });
  await node.up(objects);
  t.same(entriesOutside(2000, data), []);
  await node.down('p');
});

t.test('a writer gets its group though a reader starts with it', ROOT, async (t) => {
  const node = await startNode(t);
  plantCanary(`${node.dir}/data`);
  const reader = grouped('reader', 2000, 'Always', { readOnly: true });
  await node.change([...claimed('pv', `${node.dir}/data`), reader, grouped('writer', 2000)]);
  t.same(entriesOutside(2000, `${node.dir}/data`), []);
});

t.test('a volume that leaves a pod and comes back is walked again', ROOT, async (t) => {
  const node = await startNode(t);
  plantCanary(`${node.dir}/data`);
  const wanted = grouped('p', 2000, 'Always');
  await node.change([...claimed('pv', `${node.dir}/data`), wanted]);
  await node.change({ ...wanted, spec: { ...wanted.spec, volumes: [] } });
  fs.writeFileSync(`${node.dir}/data/restored`, '', { mode: 0o600 });
  await node.change(wanted);
  t.equal(modeOf(`${node.dir}/data/restored`), 0o660);
});
