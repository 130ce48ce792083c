// Every helper that mounts goes through this module, so none can run in the machine's namespace.
import './isolate.cjs';
import { spawn, spawnSync } from 'node:child_process';

// An ordinary user's PATH on Debian lacks losetup and mkfs.
process.env.PATH += ':/usr/sbin:/sbin';

/** Runs a program and returns its output. Throws, with its stderr, unless it succeeds. */
export function run(command, args = [], options = {}) {
  const result = spawnSync(command, args, { encoding: 'utf8', maxBuffer: 2 ** 28, ...options });
  if (result.status === 0) return result.stdout;
  const cause = result.error?.message ?? result.stderr;
  throw new Error(`${command} ${args.join(' ')}: ${cause}`.trim());
}

const pending = new Set();

process.on('exit', () => {
  for (const release of [...pending].toReversed()) {
    try {
      void release();
    } catch (error) {
      console.error(error);
      process.exitCode = 1;
    }
  }
});

/**
 * Calls `action` once: when the returned function is called, when the test ends (newest first),
 * or at exit if the test never ends. Only its synchronous part runs at exit.
 */
export function cleanUp(t, action) {
  let result;
  const release = () => {
    if (pending.delete(release)) result = action();
    return result;
  };
  pending.add(release);
  t.teardown(release);
  return release;
}

/** Starts a program that cannot outlive the test, and waits for its first output. */
export async function startChild(t, argv, extraStdio = []) {
  const child = spawn('setpriv', ['--pdeathsig=KILL', ...argv], {
    stdio: ['pipe', 'pipe', 'pipe', ...extraStdio],
    // The test runner's loaders would only slow a helper down.
    env: { ...process.env, NODE_OPTIONS: '' },
  });
  const closed = new Promise((resolve) => child.once('close', resolve));
  const stop = cleanUp(t, async () => {
    child.kill('SIGKILL');
    await closed;
  });

  let stderr = '';
  child.stderr.on('data', (chunk) => (stderr += chunk));
  await new Promise((resolve, reject) => {
    child.stdout.once('data', resolve);
    child.once('error', reject);
    child.once('close', () => reject(new Error(`${argv[0]} ended early: ${stderr.trim()}`)));
  });
  return { child, stop };
}
