// A restart changes nothing that a live pod has. Each life of the manager is a process of its own.
import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import t from 'tap';
import { disk, needsRoot, plantCanary, scratch, umount } from '../support/index.js';
import { liveState } from '../support/live-state.js';
import { volumes } from '../support/manager.js';
import {
  claim,
  claimed,
  configMap,
  localVolume,
  pod,
  secret,
  usingClaim,
} from '../support/volumes.js';

const ROOT = needsRoot('other groups and loop devices');

function live(dir, objects) {
  const args = [`${import.meta.dirname}/one-life.js`, `${dir}/root`, JSON.stringify(objects)];
  const env = { ...process.env, NODE_OPTIONS: '' };
  const { stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8', env });
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout);
}

const pathsOf = (pods) =>
  pods.flatMap((status) => [
    ...status.volumes.map(({ path }) => path),
    ...status.containers.flatMap(({ mounts }) => mounts.map(({ source }) => source)),
  ]);

/** What jobs and their entry points do: keep a key private, and take the directory for themselves. */
function work(path, gid = 999) {
  fs.writeFileSync(`${path}/key`, 'private', { mode: 0o600 });
  fs.chownSync(`${path}/key`, 999, 999);
  fs.chownSync(path, 999, gid);
  fs.chmodSync(path, 0o700);
}

const grouped = (name, fsGroup, sources = [usingClaim('pv')]) =>
  pod(name, sources, { securityContext: { fsGroup } });

/** A pod with every kind of volume, and the objects that it needs. */
function everyKind(t, dir, name, fsGroup) {
  const [host, local, bound] = ['host', 'local', 'bound'].map((each) => `${dir}/${name}-${each}`);
  for (const path of [host, local, bound]) plantCanary(path);
  const items = ['a', 'b'].map((key) => ({ key, path: `d/${key}` }));
  const keys = { items, optional: true };
  const fields = { items: [{ path: 'd/a', fieldRef: { fieldPath: 'metadata.name' } }] };
  const withSubPaths = [
    volumes.disk(),
    volumes.memory(),
    { name: 'secret', secret: { secretName: 'o', ...keys } },
    { name: 'config', configMap: { name: 'o', ...keys } },
    { name: 'fields', downwardAPI: fields },
    { name: 'projected', projected: { sources: [{ secret: { name: 'o', ...keys } }] } },
    { name: 'host', hostPath: { path: host, type: 'DirectoryOrCreate' } },
    volumes.claim(`${name}-local`, 'local'),
    volumes.claim(`${name}-device`, 'device'),
    volumes.csi('bind.example', 'bound', { source: bound }),
    volumes.csi('files.example', 'files'),
  ];
  const volumeMounts = withSubPaths.flatMap((volume) =>
    ['d', 'd/a', 'd/b', 'd/c/deep', 'top'].map((subPath) => ({
      name: volume.name,
      mountPath: `/${volume.name}/${subPath}`,
      subPath,
    })),
  );
  const raw = { volumeMode: 'Block' };
  return [
    ...claimed(`${name}-local`, local),
    ...claimed(`${name}-device`, disk(t).device),
    localVolume(`${name}-raw`, disk(t, { type: 'blank' }).device, raw),
    claim(`${name}-raw`, { volumeName: `${name}-raw`, ...raw }),
    pod(name, [...withSubPaths, volumes.disk('empty'), volumes.claim(`${name}-raw`, 'raw')], {
      securityContext: { fsGroup },
      containers: [{ name: 'c', volumeMounts }],
    }),
  ];
}

t.test('every kind of volume stays as its pod has it', ROOT, async (t) => {
  const dir = scratch(t);
  const objects = [
    secret('o', { a: '1' }),
    configMap('o', { a: '1' }),
    ...everyKind(t, dir, 'plain'),
    ...everyKind(t, dir, 'grouped', 2000),
  ];
  const { pods } = live(dir, objects);
  for (const { name, path } of pods.flatMap((status) => status.volumes)) {
    if (['disk', 'memory', 'host', 'local', 'device', 'bound', 'files'].includes(name)) work(path);
    if (name === 'empty') fs.chmodSync(path, 0o755);
  }
  const before = liveState(pathsOf(pods));
  const after = live(dir, objects);
  t.strictSame(liveState(pathsOf(after.pods)), before);
  t.same(after.warnings, []);
});

t.test('a new pod does not take the files of one that is only recovered', ROOT, async (t) => {
  const dir = scratch(t);
  plantCanary(`${dir}/data`);
  plantCanary(`${dir}/other`);
  const claims = [
    ...claimed('pv', `${dir}/data`),
    ...claimed('device', disk(t).device),
    ...claimed('other', `${dir}/other`),
  ];
  const sources = ['pv', 'device', 'other'].map((name) => volumes.claim(name, name));
  const { pods } = live(dir, [
    ...claims,
    grouped('first', 1111, sources.slice(0, 2)),
    grouped('no-group', undefined, sources.slice(2)),
  ]);
  const before = liveState(pathsOf(pods));
  const { warnings } = live(dir, [...claims, grouped('second', 2222, sources)]);
  t.strictSame(liveState(pathsOf(pods)), before);
  const warning = { reason: 'FsGroupNotApplied', pod: { name: 'second' } };
  t.match(warnings, [warning, warning, warning]);
});

t.test('a bind that was lost meanwhile comes back without a walk', ROOT, async (t) => {
  const dir = scratch(t);
  plantCanary(`${dir}/data`);
  const objects = [...claimed('pv', `${dir}/data`), grouped('p', 2000)];
  const [path] = pathsOf(live(dir, objects).pods);
  work(path, 2000);
  const before = liveState([`${dir}/data`]);
  umount(path);
  live(dir, objects);
  t.strictSame(liveState([`${dir}/data`]), before);
});

t.test('a pod with no record of its walk, as the first release left it', ROOT, async (t) => {
  const dir = scratch(t);
  const names = ['own-mode', 'own-group', 'unfinished'];
  for (const name of names) plantCanary(`${dir}/${name}`);
  const sources = [...names.map((name) => volumes.claim(name, name)), volumes.disk()];
  const objects = [
    ...names.flatMap((name) => claimed(name, `${dir}/${name}`)),
    grouped('p', 2000, sources),
  ];
  const { pods } = live(dir, objects);
  const [ownMode, ownGroup, unfinished, emptyDir] = pathsOf(pods);
  fs.rmSync(`${dir}/root/pods/${pods[0].uid}/plugins`, { recursive: true, force: true });
  for (const path of [ownMode, emptyDir]) work(path, 2000);
  for (const path of [ownGroup, `${ownGroup}/.hidden`]) fs.chownSync(path, 999, 999);
  for (const path of [unfinished, `${unfinished}/.hidden`]) fs.chownSync(path, 0, 0);
  fs.chmodSync(unfinished, 0o755);

  const before = liveState([ownMode, ownGroup, emptyDir]);
  live(dir, objects);
  t.strictSame(liveState([ownMode, ownGroup, emptyDir]), before);
  t.equal(fs.statSync(`${unfinished}/.hidden`).gid, 2000, 'a walk that never reached the root');
});
