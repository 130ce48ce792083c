// A manager in a process that holds nothing else, so that its memory and event loop are its own.
// start-manager.js sends `[order, argument]`, and gets the result back.
import '../../../test/support/isolate.cjs';
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { VolumeManager } from 'mountwarden/volumes';
import { limitHeapGrowth } from '../../../dist/service/heap.js';
import { mixedPodLife, objectsOf, pathsOf, podLife, refsOf, secretOf } from './pods.js';
import { repeat, timed } from './sampling.js';
import { usageDuring } from './usage.js';

const [root, heap] = process.argv.slice(2);
if (heap === 'limited') limitHeapGrowth();
const ofEachPod = (count, make) => Array.from({ length: count }, (_, i) => make(i)).flat();
let manager;
let secretVersion = 0;

async function converge(objects) {
  manager = await VolumeManager.open({ root });
  await manager.replaceAll(objects.splice(0));
  await manager.settled();
}

async function setSecret(secret) {
  await manager.apply(secret);
  await manager.settled();
}

async function updateSecret() {
  const password = `version ${secretVersion++}`;
  const micros = await timed(() => setSecret(secretOf(0, password)));
  assert.equal(readFileSync(`${pathsOf(root, 0).secret}/password`, 'utf8'), password);
  return micros;
}

const ORDERS = {
  /** Without this, compiling would weigh more on a few pods than on many, and hide growth. */
  async warm(count) {
    const spare = await VolumeManager.open({ root: `${root}-warm` });
    await repeat(count, () => podLife(spare));
    await spare.close();
  },
  converge(count) {
    const objects = ofEachPod(count, objectsOf);
    return usageDuring(() => converge(objects));
  },
  clear(count) {
    const refs = ofEachPod(count, refsOf);
    return usageDuring(async () => {
      await manager.delete(refs);
      await manager.settled();
    });
  },
  mixedPods: ({ count, ...options }) => repeat(count, () => mixedPodLife(manager, options)),
  addPods: (count) => repeat(count, async () => (await podLife(manager)).up),
  async updateSecret(count) {
    const times = await repeat(count, updateSecret);
    await setSecret(secretOf(0));
    return times;
  },
};

process.on('message', async ([order, argument]) => {
  process.send({ result: await ORDERS[order](argument) });
});
process.on('disconnect', () => process.exit());
