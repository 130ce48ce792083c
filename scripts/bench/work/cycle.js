// A tmpfs from nothing to nothing: mkdir, mount, unmount, rmdir.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import { startContenders } from '../lib/contenders.js';
import { TABLE_SIZES, createTable, withMounts } from '../lib/mount-table.js';
import { EXEC, FLOOR, KUBERNETES, OURS } from '../lib/names.js';
import { interleave, mapValues } from '../lib/sampling.js';

const WORK = 'mkdir, mount, cleanupMountPoint';

await benchmark(async (bench) => {
  const contenders = await startContenders(bench);
  const table = await createTable(bench);
  const path = table.newPath();

  // The check is off the clock. A cleanup that left anything would fail the next mkdir.
  const turns = mapValues(contenders, (contender, name) => async (count) => {
    const cycles = await contender(['mount', 'check', 'cleanup'], Array(count).fill(path));
    assert(!existsSync(path), `${name} has left the mount point`);
    return cycles.map(([mount, check, cleanup]) => {
      assert.equal(check.answer, 1, `${name} has mounted nothing`);
      return mount.micros + cleanup.micros;
    });
  });

  const bySize = [];
  for (const size of TABLE_SIZES) {
    table.growTo(size);
    bySize.push(bench.compare(WORK, withMounts(size), await interleave(turns, bench.pace)));
  }
  const ratios = (slow, fast) => bySize.map((medians) => medians[slow] / medians[fast]);
  const lead = (peer) => Math.min(...ratios(peer, OURS));
  bench.target(WORK, "20 × faster than Kubernetes' mounter", lead(KUBERNETES), { atLeast: 20 });
  bench.target(WORK, '15 × faster than exec', lead(EXEC), { atLeast: 15 });
  bench.target(WORK, 'at most 1.4 × the floor', Math.max(...ratios(OURS, FLOOR)), { atMost: 1.4 });
});
