// How soon the manager notices what others do: an unmount, and a holder letting go.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark } from '../lib/bench.js';
import { eventually, holdOpenFile, scratch } from '../../../test/support/index.js';
import { OURS } from '../lib/names.js';
import { startFloor } from '../lib/peers.js';
import * as pods from '../lib/pods.js';
import { repeat, timed } from '../lib/sampling.js';

const { bringUp, checkGone, checkReady, nameOf, objectsOf, pathsOf, refsOf, untilGone } = pods;

/** Holders let go at even steps over this time, so that one does just after a retry. */
const RELEASE_SPREAD_MS = 2000;

function nextEvent(manager, reason) {
  return new Promise((resolve) => {
    manager.on('event', function listen(event) {
      if (event.reason !== reason) return;
      manager.off('event', listen);
      resolve(event);
    });
  });
}

/** Each sample takes a new pod, since repairs of one volume slow down on purpose. */
async function untilUnmountSeen(manager, floor, number) {
  const name = nameOf(number);
  await bringUp(manager, objectsOf(number));
  const reported = nextEvent(manager, 'Unmounted');
  const micros = await timed(() => {
    floor(['unmount'], [pathsOf(manager.root, number).secret]);
    return reported;
  });
  assert.equal((await reported).pod.name, name);
  await manager.waitForPod({ name });
  checkReady(manager.root, number);
  await manager.delete(refsOf(number));
  await untilGone(manager, name);
  return micros;
}

async function untilHeldPodGone(bench, manager, number, holdMs) {
  const name = nameOf(number);
  await bringUp(manager, objectsOf(number));
  const holder = await holdOpenFile(bench, `${pathsOf(manager.root, number).secret}/password`);
  await manager.delete(refsOf(number));
  const status = () => manager.status().pods.find((each) => each.name === name);
  await eventually(() => status().volumes.some(({ reason }) => reason === 'Busy'));
  await sleep(holdMs);
  assert(status(), 'The pod went while it was held');
  const micros = await timed(() => Promise.all([holder.release(), untilGone(manager, name)]));
  checkGone(manager.root, number);
  return micros;
}

await benchmark(async (bench) => {
  const floor = await startFloor(bench);
  // No lazy detach may end the wait for a holder.
  const manager = await pods.openManager(bench, { root: scratch(bench), detachAfterMs: 600_000 });
  let nextPod = 0;

  function report(work, samples, limitMs) {
    bench.compare(work, 'root on tmpfs', { [OURS]: samples });
    const target = `the slowest within ${limitMs.toLocaleString('en')} ms`;
    bench.target(work, target, Math.max(...samples) / 1000, { atMost: limitMs, unit: 'ms' });
  }

  const unmountOne = () => untilUnmountSeen(manager, floor, nextPod++);
  await repeat(5, unmountOne);
  const unmounts = await repeat(bench.isQuick ? 20 : 200, unmountOne);
  report('Outside unmount to the Unmounted event', unmounts, 100);

  const length = bench.isQuick ? 3 : 12;
  const releases = Array.from({ length }, (_, i) =>
    untilHeldPodGone(bench, manager, nextPod++, (i * RELEASE_SPREAD_MS) / length),
  );
  report('Holder closing to the pod gone', await Promise.all(releases), 2000);
});
