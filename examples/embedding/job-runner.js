// Runs shell commands, each in a scratch volume of its own, and recovers after its own crash.
//
//   sudo node job-runner.js /var/lib/jobs 'make -f /src/Makefile' 'sleep 60'
//
// Kill it and start it again. Jobs that still run keep their volumes, and the others' are removed.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { findHolders } from 'mountwarden';
import { VolumeManager } from 'mountwarden/volumes';

const [root, ...commands] = process.argv.slice(2);
if (!root) {
  console.error('Usage: job-runner.js ROOT [COMMAND…]');
  process.exit(2);
}

const manager = await VolumeManager.open({ root });

async function cleanUp(name) {
  await manager.delete({ kind: 'Pod', name });
  await manager.waitForPod({ name }, { until: 'gone' });
  console.log(`${name} removed`);
}

async function runJob(command) {
  const name = `job-${randomUUID()}`;
  // The default mode lets in every user who can reach the path.
  const emptyDir = { medium: 'Memory', sizeLimit: '64Mi', mode: 0o700 };
  await manager.apply({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: { volumes: [{ name: 'scratch', emptyDir }] },
  });
  const { volumes } = await manager.waitForPod({ name }, { timeoutMs: 60_000 });
  const cwd = volumes[0].path;
  const job = spawn('sh', ['-c', command], { cwd, detached: true, stdio: 'inherit' });
  console.log(`${name} started as ${job.pid} in ${cwd}`);
  const [status] = await once(job, 'exit');
  if (status !== 0) process.exitCode = 1;
  await cleanUp(name);
}

/** A job works in its volume, so the kernel knows if it lives. A stored pid could be reused. */
async function isRunning({ volumes }) {
  const found = await Promise.all(volumes.map(({ path }) => findHolders(path)));
  return found.some(({ holders }) => holders.some(({ how }) => how === 'working directory'));
}

async function adopt(pod) {
  console.log(`${pod.name} adopted`);
  // It is no longer our child, so no signal tells of its end.
  while (await isRunning(pod)) await sleep(250);
  await cleanUp(pod.name);
}

// Opening has removed nothing. The last run's pods are there, as `recovered`.
const survivors = [];
for (const pod of manager.status().pods) {
  if (pod.phase === 'recovered' && (await isRunning(pod))) survivors.push(pod);
}
// This declares the whole desired state, so every pod that is not kept is now an orphan.
await manager.replaceAll([], { keep: survivors });

await Promise.all([...survivors.map(adopt), ...commands.map(runJob)]);
await manager.settled();
await manager.close();
