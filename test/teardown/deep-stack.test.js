import t from 'tap';
import { MountTable } from '../../dist/mount/table/mount-table.js';
import { planClearance } from '../../dist/mount/unmount/clear.js';
import { mountsOf } from '../../dist/mount/unmount/plan.js';

// The kernel takes minutes to stack this many, so the table is made up.
t.test('a stack of 50,000 shared binds is planned, topmost first', async (t) => {
  const mounts = Array.from({ length: 50_000 }, (_, index) => ({
    id: index + 2,
    parentId: index + 1,
    major: 0,
    minor: 40,
    root: '/volume',
    target: '/volume',
    options: ['rw'],
    propagation: ['shared:1'],
    type: 'tmpfs',
    source: 'tmpfs',
    superOptions: ['rw'],
    deleted: false,
  }));
  const table = new MountTable([{ ...mounts[0], id: 1, root: '/', target: '/' }, ...mounts]);
  const anchor = { namespace: { index: { reread: (entries) => entries } } };

  const plans = planClearance({ anchor, select: () => mounts }, table);
  const order = plans.flatMap(mountsOf);
  t.equal(order.length, mounts.length);
  t.ok(order.every((mount, index) => mount === mounts.at(-1 - index)));
});
