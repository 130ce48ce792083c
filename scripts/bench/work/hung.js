// A new pod, while other pods with hung mounts in their emptyDirs are being torn down.
import assert from 'node:assert/strict';
import { benchmark } from '../lib/bench.js';
import * as support from '../../../test/support/index.js';
import { pod, volumes } from '../../../test/support/manager.js';
import { bringUp, openManager, podLife, timesToReadyDuring, untilGone } from '../lib/pods.js';
import { interleave, repeat } from '../lib/sampling.js';

const { bind, fuseServer, hungMount, isRealRoot, mountTmpfs, mountsUnder, scratch } = support;

const FAULTS = {
  'FUSE that nobody reads'(bench, paths) {
    for (const path of paths) hungMount(bench, path);
  },
  // The way to the inner mount leads through the server, so teardown's own calls hang.
  async 'silent FUSE with a mount inside'(bench, paths) {
    const server = await fuseServer(bench, scratch(bench));
    for (const path of paths) mountTmpfs(`${bind(server.path, path)}/a/deep`);
    await server.silence();
  },
};

async function duringTeardown(bench, manager, fault, count) {
  const names = Array.from({ length: count }, (_, i) => `hung-${i}`);
  const statuses = await Promise.all(
    names.map((name) => bringUp(manager, [pod(name, [volumes.disk()])])),
  );
  const paths = statuses.map((status) => `${status.volumes[0].path}/remote`);
  await fault(bench, paths);
  // Takes in the events of those mounts before the clock starts.
  await podLife(manager);

  const deleted = manager.delete(names.map((name) => ({ kind: 'Pod', name })));
  const gone = Promise.all([deleted, ...names.map((name) => untilGone(manager, name))]);
  const times = await timesToReadyDuring(manager, gone);
  assert.deepEqual(mountsUnder(manager.root), []);
  return times;
}

await benchmark(async (bench) => {
  if (!isRealRoot) return bench.note('Hung mounts are skipped, since FUSE needs root.');
  const count = bench.isQuick ? 20 : 100;
  const manager = await openManager(bench, { root: scratch(bench) });
  const usually = () => repeat(100, async () => (await podLife(manager)).up);
  await repeat(bench.isQuick ? 1 : 5, usually);

  const work = `A new pod, ${count} hung mounts going`;
  for (const [kind, fault] of Object.entries(FAULTS)) {
    const meanwhile = () => bench.scoped(() => duringTeardown(bench, manager, fault, count));
    const pace = { rounds: bench.isQuick ? 1 : 2, count: 1 };
    const medians = bench.compare(work, kind, await interleave({ meanwhile, usually }, pace));
    const ratio = medians.meanwhile / medians.usually;
    bench.target(`${work}: ${kind}`, 'under 2 × its usual time', ratio, { under: 2 });
  }
});
