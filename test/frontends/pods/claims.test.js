import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { holdCwd, mountsUnder } from '../../support/index.js';
import {
  claim,
  localVolume,
  pod,
  read,
  startNode,
  usingClaim,
  withMetadata,
} from '../../support/volumes.js';

/** `volume(name)` is a PersistentVolume, and `volumeOf(pod)` the name of the one that a pod got. */
async function start(t, options) {
  const node = await startNode(t, options);
  const volume = (name, spec, labels) => {
    mkdirSync(`${node.dir}/${name}`, { recursive: true });
    writeFileSync(`${node.dir}/${name}/name`, name);
    return { ...localVolume(name, `${node.dir}/${name}`, spec), metadata: { name, labels } };
  };
  const volumeOf = async (name) => read(`${(await node.ready(name)).volumes[0].path}/name`);
  return { node, volume, volumeOf, apply: (...objects) => node.manager.apply(objects) };
}
const user = (name, claimName = name) => pod(name, [usingClaim(claimName)]);
const sized = (storage) => ({ resources: { requests: { storage } } });
const CLAIM = 'PersistentVolumeClaim';

t.test('a claim gets the one free volume that fits', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  const right = { storageClassName: 'fast', capacity: { storage: '1Gi' } };
  const labels = { tier: 'gold', zone: 'a' };
  const selector = {
    matchLabels: { tier: 'gold' },
    matchExpressions: [
      { key: 'zone', operator: 'In', values: ['a', 'b'] },
      { key: 'retired', operator: 'DoesNotExist' },
    ],
  };
  await apply(user('p'));
  await node.stuck('p', 'ClaimNotFound');
  await apply(
    claim('p', {
      storageClassName: 'fast',
      accessModes: ['ReadWriteOnce'],
      selector,
      ...sized('1G'),
    }),
    volume('slow', { ...right, storageClassName: 'slow' }, labels),
    volume('small', { ...right, capacity: { storage: '900Mi' } }, labels),
    volume('readers', { ...right, accessModes: ['ReadOnlyMany'] }, labels),
    volume('raw', { ...right, volumeMode: 'Block' }, labels),
    volume('far', right, { ...labels, zone: 'c' }),
    volume('retired', right, { ...labels, retired: '' }),
    volume('reserved', { ...right, claimRef: { name: 'p', namespace: 'other' } }, labels),
    volume('named', right, labels),
    claim('namer', { volumeName: 'named' }),
  );
  const { phase, message } = await node.stuck('p', 'ClaimNotBound');
  t.equal(phase, 'pending');
  t.match(message, /slow has the class slow, small is too small, readers lacks the access mode/);
  await apply(volume('right', right, labels));
  t.equal(await volumeOf('p'), 'right');
});

t.test('volumeName and claimRef choose, and a volume has one claim', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  const claimRef = { name: 'b', namespace: 'default' };
  await apply(volume('one'), volume('two', { claimRef }), volume('three'), claim('b'), user('b'));
  await apply(claim('a', { volumeName: 'one' }), user('a'));
  t.same([await volumeOf('a'), await volumeOf('b')], ['one', 'two']);
  await apply(claim('c', { volumeName: 'one' }), user('c'));
  t.match(await node.stuck('c', 'ClaimNotBound'), { message: /one is bound to default\/a/ });
});

t.test('two candidates are an error, unless another claim takes one', async (t) => {
  const { volume, volumeOf, apply } = await start(t);
  const volumes = ['1Gi', '9Gi'].map((storage, at) => volume(`v${at}`, { capacity: { storage } }));
  await apply(...volumes, claim('small', sized('1Gi')), user('small'));
  await t.rejects(volumeOf('small'), /more than one volume \(v0, v1\).*volumeName/);
  await apply(claim('large', sized('5Gi')), user('large'));
  t.same([await volumeOf('small'), await volumeOf('large')], ['v0', 'v1']);
});

t.test('a binding never moves, across restarts too', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  await apply(volume('first'), claim('p'));
  await apply(volume('second'), user('p'));
  t.equal(await volumeOf('p'), 'first');
  await node.down('p');

  await node.restart();
  await apply(volume('first'), claim('rival'), user('rival'));
  await node.stuck('rival', 'ClaimNotBound');
  await node.restart();
  await node.manager.replaceAll([volume('second'), claim('p'), user('p')]);
  t.match(await node.stuck('p', 'PersistentVolumeNotFound'), { message: /"first"/ });
  await apply(claim('p', { volumeName: 'second' }));
  await t.rejects(volumeOf('p'), /bound to first, and a binding never moves/);
  await apply(claim('p'), volume('first'));
  t.equal(await volumeOf('p'), 'first');
});

t.test("a deleted claim's data goes to no other claim by chance", async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  await apply(volume('v'), claim('old'), user('old'));
  await volumeOf('old');
  await node.restart();
  await node.manager.replaceAll([volume('v'), claim('new'), user('new')]);
  await node.manager.waitForPod({ name: 'old' }, { until: 'gone' });
  await node.restart();
  await apply(volume('v'), claim('new'), user('new'));
  t.match(await node.stuck('new', 'ClaimNotBound'), { message: /deleted claim default\/old/ });

  await apply(volume('other', { storageClassName: 'x' }), claim('old'), user('old'));
  t.equal(await volumeOf('old'), 'v', 'the same claim gets it back');
  await node.down('old');
  await node.manager.delete({ kind: CLAIM, name: 'old' });
  await apply(claim('new', { volumeName: 'v' }));
  t.equal(await volumeOf('new'), 'v', 'another has to name it');

  await node.manager.replaceAll([]);
  await node.settled();
  await node.manager.close();
  t.same(readdirSync(`${node.root}/claims`), [], 'no record outlives both objects');
});

t.test('a released volume that is deleted and applied again is free', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  await apply(volume('v'), claim('old'));
  await node.manager.delete({ kind: CLAIM, name: 'old' });
  await apply(claim('new'), user('new'));
  await node.stuck('new', 'ClaimNotBound');
  await node.manager.delete({ kind: 'PersistentVolume', name: 'v' });
  await apply(volume('v'));
  t.equal(await volumeOf('new'), 'v');
});

t.test('a claim and a volume that are deleted in use stay with their pod', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  await apply(volume('v'), claim('p'), user('p'));
  await volumeOf('p');
  const mounts = mountsUnder(node.root);
  await node.manager.delete([
    { kind: CLAIM, name: 'p' },
    { kind: 'PersistentVolume', name: 'v' },
  ]);
  await node.settled();
  t.same([node.status('p').phase, mountsUnder(node.root)], ['ready', mounts]);

  await apply(volume('v'), claim('next', { volumeName: 'v' }), user('next'));
  await node.stuck('next', 'ClaimNotBound');
  await node.down('p');
  t.equal(await volumeOf('next'), 'v');
});

t.test('ReadWriteOncePod holds until teardown has finished', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t, { detachAfterMs: Infinity });
  const accessModes = ['ReadWriteOncePod'];
  const objects = [volume('v', { accessModes }), claim('c', { accessModes })];
  await apply(...objects, user('a', 'c'), user('b', 'c'));
  const { uid, volumes } = await node.ready('a');
  t.match(await node.stuck('b', 'ClaimInUse'), { phase: 'pending', message: uid });

  await node.restart();
  await apply(...objects, user('b', 'c'));
  t.ok(await node.stuck('b', 'ClaimInUse'), 'a recovered pod holds it');

  const holder = await holdCwd(t, volumes[0].path);
  await node.manager.delete({ kind: 'Pod', name: 'a' });
  await node.stuck('a', 'Busy');
  t.equal(node.status('b').volumes[0].reason, 'ClaimInUse');
  await holder.release();
  t.equal(await volumeOf('b'), 'v');

  await apply(user('d', 'c'), pod('b', []));
  t.equal(await volumeOf('d'), 'v', 'a pod that drops the volume passes it on');
  t.equal(mountsUnder(node.root).length, 1);
});

t.test('with a damaged record nothing is bound by guess', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  await apply(volume('v'), claim('owner'));
  const records = `${node.root}/claims`;
  await node.restart(() => writeFileSync(`${records}/${readdirSync(records)[0]}`, '{'));
  await apply(volume('v'), claim('p'), user('p'));
  t.match(await node.stuck('p', 'ClaimNotBound'), { message: /not valid JSON/ });
  await apply(claim('owner', { volumeName: 'v' }), volume('spare'));
  t.equal(await volumeOf('p'), 'spare');
});

t.test('a pod waits until its binding is stored', async (t) => {
  const { node, volume, volumeOf, apply } = await start(t);
  writeFileSync(`${node.root}/claims`, 'in the way');
  await apply(volume('v'), claim('p'), user('p'));
  t.match(await node.stuck('p', 'FailedMount'), { message: /claims/ });
  t.same(mountsUnder(node.root), []);
  rmSync(`${node.root}/claims`);
  t.equal(await volumeOf('p'), 'v');
});

const BETA_CLASS = 'volume.beta.kubernetes.io/storage-class';
const BETA_OPTIONS = 'volume.beta.kubernetes.io/mount-options';
const annotated = (object, annotations) => withMetadata(object, { annotations });

t.test('the beta class annotation and the attributes class choose the volume', async (t) => {
  const { volume, volumeOf, apply, node } = await start(t);
  const objects = (wanted) => [
    volume('field', { storageClassName: 'slow' }),
    volume('tuned', { storageClassName: 'fast', volumeAttributesClassName: 'gold' }),
    annotated(volume('beta', { storageClassName: 'slow' }), { [BETA_CLASS]: 'fast' }),
    annotated(claim('p', { storageClassName: 'slow' }), { [BETA_CLASS]: wanted }),
    claim('q', { storageClassName: 'fast', volumeAttributesClassName: 'gold' }),
    user('p'),
    user('q'),
  ];
  await apply(...objects('fast'));
  t.same([await volumeOf('p'), await volumeOf('q')], ['beta', 'tuned']);
  await node.restart();
  await apply(...objects('slow'));
  t.equal(await volumeOf('p'), 'beta', 'a bound claim stays bound');
});

t.test('the beta options annotation replaces the field, but for its restrictions', async (t) => {
  const { node, volume } = await start(t);
  const flagsWith = async (name, mountOptions, text) => {
    const { path } = await node.up([
      annotated(volume(name, { mountOptions }), { [BETA_OPTIONS]: text }),
      claim(name, { volumeName: name }),
      user(name),
    ]);
    return mountsUnder(path)[0].options.filter((each) => /^(?:r[ow]|no.*)$/.test(each));
  };
  t.same(await flagsWith('a', ['noatime'], 'ro, noexec'), ['ro', 'noexec']);
  t.same(await flagsWith('b', ['noatime,ro'], 'rw,noexec'), ['ro', 'noexec']);
  t.same(await flagsWith('c', ['noatime'], ''), ['rw']);
  const restricted = ['nosuid', 'nodev', 'noexec'];
  t.same(await flagsWith('d', restricted, 'noatime,exec'), ['rw', ...restricted, 'noatime']);
});
