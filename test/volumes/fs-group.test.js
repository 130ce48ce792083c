import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import t from 'tap';
import { cleanUp, disk, eventually, mountTmpfs, needsRoot } from '../support/index.js';
import { plantCanary, run, scratch, snapshot } from '../support/index.js';
import { claimed, modeOf, pod, startNode, usingClaim } from './helpers.js';

const ROOT = needsRoot('other groups');
const groupOf = (path) => fs.lstatSync(path).gid;
const grouped = (name, fsGroup, fsGroupChangePolicy, rest) =>
  pod(name, [usingClaim('pv', rest)], { securityContext: { fsGroup, fsGroupChangePolicy } });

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
  // What a killed walk leaves: some files done, and the root not.
  fs.chownSync(`${data}/canary.txt`, 0, 2000);
  const objects = [...claimed('pv', data), grouped('p', 2000, 'OnRootMismatch')];
  // On a frozen filesystem the first chown waits, so the walk is slow however fast the machine.
  run('fsfreeze', ['--freeze', data]);
  const thaw = cleanUp(t, () => run('fsfreeze', ['--unfreeze', data]));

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

  child.kill('SIGKILL');
  thaw();
  await exited;
  t.equal(groupOf(data), 0, 'the root changes last');

  const node = await startNode(t, { dir });
  await node.up(objects);
  t.same(
    Object.entries(snapshot(data)).filter(([, entry]) => !entry.includes(':2000')),
    [],
  );
  await node.down('p');
});
