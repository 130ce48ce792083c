// Before a backup or a database starts: is its disk really there, and does it answer?
//
//   node mount-check.js /mnt/data /mnt/backup
//
// It needs no privilege, and answers in time even if a mount's server has hung.
import { listMounts, probeMount } from 'mountwarden';

const paths = process.argv.slice(2);
if (paths.length === 0) {
  console.error('Usage: mount-check.js PATH…');
  process.exit(2);
}

async function problemWith(path) {
  const state = await probeMount(path, { timeoutMs: 2000 });
  if (state !== 'mounted') return state;
  // After an I/O error, a filesystem often stays mounted and turns read-only.
  const mounts = await listMounts({ under: path });
  const outermost = Math.min(...mounts.map(({ target }) => target.length));
  const { options, superOptions } = mounts.findLast(({ target }) => target.length === outermost);
  return [...options, ...superOptions].includes('ro') ? 'read-only' : undefined;
}

const problems = await Promise.all(paths.map(problemWith));
for (const [index, path] of paths.entries()) console.log(`${path}: ${problems[index] ?? 'ok'}`);
process.exitCode = problems.some(Boolean) ? 1 : 0;
