import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fromRoot } from '../../lib/tasks.js';

/** The heap is `limited` as the daemon's is, or has Node's `default` settings. */
export async function startManager(bench, root, { wrapper = [], heap = 'limited' } = {}) {
  const script = fromRoot('scripts/bench/lib/manager-process.js');
  const [command, ...args] = [
    ...wrapper,
    process.execPath,
    ...process.execArgv,
    script,
    root,
    heap,
  ];
  const child = spawn(command, args, { stdio: ['ignore', 'inherit', 'inherit', 'ipc'] });
  const exited = once(child, 'exit');

  async function tell(order, argument) {
    child.send([order, argument]);
    const reply = await Promise.race([once(child, 'message'), exited.then(() => undefined)]);
    assert(reply, `The manager's process ended during ${order}`);
    return reply[0].result;
  }

  async function stop() {
    if (child.connected) child.disconnect();
    await exited;
  }

  bench.teardown(stop);
  return { tell, stop };
}
