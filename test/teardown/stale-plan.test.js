// The index proposes, and the kernel confirms. Here the table changes between plan and execution.
import t from 'tap';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { Place } from '../../dist/mount/place.js';
import { executeUnmounts } from '../../dist/mount/unmount/execute.js';
import { planUnmounts } from '../../dist/mount/unmount/plan.js';
import {
  holdCwd,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  scratch,
  snapshot,
} from '../support/index.js';

/** Plans the removal of what is mounted under `dir` now, and gives the function that executes it. */
async function planNow(dir) {
  const table = await MountNamespace.own.index.current();
  const plans = planUnmounts({ table, mounts: table.under(dir) });
  return () =>
    executeUnmounts(Place.at(MountNamespace.own, dir), plans, { shouldDetach: () => true });
}

t.test('a mount that has come on top is not taken for the planned one', async (t) => {
  const dir = scratch(t);
  mountTmpfs(`${dir}/volume`);
  const execute = await planNow(dir);
  const planted = plantCanary(mountTmpfs(`${dir}/volume`));
  t.match(await execute(), { removed: 0, isComplete: false });
  t.strictSame(snapshot(`${dir}/volume`), planted);
});

t.test('a lazy detach takes along no mount that the plan has not seen', async (t) => {
  const dir = scratch(t);
  await holdCwd(t, mountTmpfs(`${dir}/volume`));
  const execute = await planNow(dir);
  mountTmpfs(`${dir}/volume/newcomer`);
  t.match(await execute(), { removed: 0, isComplete: false });
  t.equal(mountsUnder(dir).length, 2);
});
