// The pod that the benchmarks use: a secret, a configMap and a Memory emptyDir.
import assert from 'node:assert/strict';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { VolumeManager } from 'mountwarden/volumes';
import { configMap, localClaim, pod, secret, volumes } from '../../../test/support/manager.js';
import { timed } from './sampling.js';

export const MOUNTS_IN_POD = 2;

export const uidOf = (number) => `6f1c2a9e-83b4-4d57-a0c6-${String(number).padStart(12, '0')}`;
export const nameOf = (number) => `pod-${number}`;
export const passwordOf = (number) => `password of pod ${number}`;
const settingsOf = (number) => `replica = ${number}\n`;

export const secretOf = (number, password = passwordOf(number)) =>
  secret(nameOf(number), { password });

/** Each pod has a Secret and a ConfigMap of its own. The Pod comes last. */
export function objectsOf(number) {
  const name = nameOf(number);
  return [
    secretOf(number),
    configMap(name, { settings: settingsOf(number) }),
    {
      ...pod(name, [volumes.secret(name), volumes.configMap(name), volumes.memory()]),
      metadata: { name, uid: uidOf(number) },
    },
  ];
}

export const refsOf = (number) =>
  ['Pod', 'Secret', 'ConfigMap'].map((kind) => ({ kind, name: nameOf(number) }));

export function pathsOf(root, number, uid = uidOf(number)) {
  const directory = `${root}/pods/${uid}`;
  return {
    pod: directory,
    secret: `${directory}/volumes/kubernetes.io~secret/secret`,
    config: `${directory}/volumes/kubernetes.io~configmap/config`,
    memory: `${directory}/volumes/kubernetes.io~empty-dir/memory`,
  };
}

export function checkReady(root, number, uid) {
  const paths = pathsOf(root, number, uid);
  assert.equal(readFileSync(`${paths.secret}/password`, 'utf8'), passwordOf(number));
  assert.equal(readFileSync(`${paths.config}/settings`, 'utf8'), settingsOf(number));
  for (const path of [paths.secret, paths.memory]) {
    assert.notEqual(statSync(path).dev, statSync(dirname(path)).dev, `${path} is not mounted`);
  }
}

export function checkGone(root, number) {
  assert(!existsSync(pathsOf(root, number).pod), `${nameOf(number)} has left its directory`);
}

export async function bringUp(manager, objects) {
  await manager.apply(objects);
  return manager.waitForPod({ name: objects.at(-1).metadata.name });
}

export const untilGone = (manager, name) => manager.waitForPod({ name }, { until: 'gone' });

/** Beyond the numbers of pods that stay. */
let nextPassingPod = 1_000_000;

/** Times a new pod from apply to ready, and from delete to gone. */
export async function podLife(manager) {
  const number = nextPassingPod++;
  const objects = objectsOf(number);
  const up = await timed(() => bringUp(manager, objects));
  checkReady(manager.root, number);
  const down = await timed(async () => {
    await manager.delete(refsOf(number));
    await untilGone(manager, nameOf(number));
  });
  checkGone(manager.root, number);
  return { up, down };
}

/** Times a pod that also has a disk emptyDir and a local claim on `source`, up and down together. */
export async function mixedPodLife(manager, { source, writesToDisk }) {
  const number = nextPassingPod++;
  const objects = objectsOf(number);
  objects.at(-1).spec.volumes.push(volumes.disk(), volumes.claim('data'));
  await manager.apply(localClaim('data', source));
  let status;
  const up = await timed(async () => (status = await bringUp(manager, objects)));
  checkReady(manager.root, number);
  const [disk, data] = status.volumes.slice(-2).map(({ path }) => path);
  assert.equal(statSync(data).ino, statSync(source).ino);
  if (writesToDisk) writeFileSync(`${disk}/file`, 'scratch');
  const down = await timed(async () => {
    await manager.delete(refsOf(number));
    await untilGone(manager, nameOf(number));
  });
  checkGone(manager.root, number);
  return up + down;
}

/** The times to ready of one new pod after another, for as long as `work` is pending. */
export async function timesToReadyDuring(manager, work) {
  let isPending = true;
  const times = [];
  async function sample() {
    while (isPending) times.push((await podLife(manager)).up);
  }
  await Promise.all([work.finally(() => (isPending = false)), sample()]);
  return times;
}

export async function openManager(bench, options) {
  const manager = await VolumeManager.open(options);
  bench.teardown(() => manager.close());
  return manager;
}
