// The example in the planner's header comment, read from there so that it stays true.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { MountTable } from '../../dist/mount/table/mount-table.js';
import { mountsOf, planUnmounts } from '../../dist/mount/unmount/plan.js';
import { parseMountInfo } from 'mountwarden';

const source = readFileSync(new URL('../../src/mount/unmount/plan.ts', import.meta.url), 'utf8');
const EXAMPLE = source.match(/(?<=^ \* {3})\d+ \d+ .*/gm);
const ids = (mounts) => mounts.map(({ id }) => id);

function planFor(lines) {
  const table = new MountTable(parseMountInfo(lines.join('\n')));
  return planUnmounts({ table, mounts: table.under('/pod/vol') });
}

t.test('a bind with a peer outside the pod is made private, then cleared top down', async (t) => {
  const [plan, ...others] = planFor(EXAMPLE);
  t.same(others, []);
  t.same(ids(mountsOf(plan)), [42, 41, 40]);
  const [lower] = plan.inside;
  const layers = [plan, lower, lower.top];
  t.same(
    layers.map(({ mustMakePrivate }) => mustMakePrivate),
    [true, false, false],
  );
  t.same(ids(layers.flatMap(({ wouldTake }) => wouldTake)), []);
});

t.test('a mount stacked on that bind would take its copy outside the pod', async (t) => {
  const [plan] = planFor([
    ...EXAMPLE,
    '43 40 0:43 / /pod/vol rw shared:8 - tmpfs cover rw',
    '33 30 0:43 / /srv rw shared:8 - tmpfs cover rw',
  ]);
  t.same([plan.top.mount.id, ids(plan.top.wouldTake)], [43, [33]]);
});
