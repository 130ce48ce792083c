/** Some hypervisors attach a SCSI disk and announce nothing, so the kernel must be told to look. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { ignoring, messageOf } from '../base/errors.js';
import { closeHandle, descriptorOf } from '../mount/handle.js';
import type { MountNamespace } from '../mount/namespace.js';
import { keep, list, open } from '../mount/steps.js';

const HOSTS = '/sys/class/scsi_host';
const PAUSE_MS = 5000;

const scanning = new Set<string>();
let lastRoundAt = -Infinity;
const failures = new Map<string, string>();

/** A failing controller can block the write unkillably. In a child, that can't stop our exit. */
async function scan(namespace: MountNamespace, file: string): Promise<void> {
  const [, handle] = await namespace.run([open(file), keep]);
  try {
    // Any channel, any target, any unit.
    const child = spawn('/bin/sh', ['-c', 'echo "- - -" >/proc/self/fd/3'], {
      stdio: ['ignore', 'ignore', 'ignore', descriptorOf(handle)],
    });
    child.unref();
    await once(child, 'exit');
    if (child.exitCode !== 0) throw new Error(`${file} can't be written`);
  } finally {
    closeHandle(handle);
  }
}

async function startRound(namespace: MountNamespace): Promise<void> {
  lastRoundAt = performance.now();
  const listed = await namespace.run([open(HOSTS), list()]).catch(ignoring('ENOENT'));
  const hosts = listed?.[1] ?? [];
  for (const host of failures.keys()) if (!hosts.includes(host)) failures.delete(host);
  for (const host of hosts.filter((each) => !scanning.has(each))) {
    scanning.add(host);
    void scan(namespace, `${HOSTS}/${host}/scan`)
      .then(
        () => failures.delete(host),
        (error: unknown) => failures.set(host, messageOf(error)),
      )
      .finally(() => scanning.delete(host));
  }
}

/** Starts the scans that are due, and waits for none. Gives why an earlier one failed, if one did. */
export async function rescanScsiHosts(namespace: MountNamespace): Promise<string | undefined> {
  if (performance.now() - lastRoundAt >= PAUSE_MS) await startRound(namespace);
  return [...failures.values()][0];
}
