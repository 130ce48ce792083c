// The whole daemon, as a process. Node's options, such as --cpu-prof, reach it.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';
import { eventually } from '../../../test/support/index.js';
import { fromRoot } from '../../lib/tasks.js';
import { checkGone, checkReady, nameOf, objectsOf, refsOf } from './pods.js';
import { timed } from './sampling.js';

export const PATIENT = { timeoutMs: 600_000 };

/** It may not be serving yet. */
export function startDaemon(bench, root, { args = [], reportsStalls = false } = {}) {
  const preload = reportsStalls ? ['-r', fromRoot('scripts/bench/lib/report-stalls.cjs')] : [];
  const command = [fromRoot('dist/cli/main.js'), 'run', '--root', root, ...args];
  const child = spawn(process.execPath, [...process.execArgv, ...preload, ...command], {
    stdio: ['ignore', 'inherit', 'pipe', ...(reportsStalls ? ['ipc'] : [])],
  });
  const counts = new Map();
  let isServing = false;
  let lastLine;
  createInterface({ input: child.stderr }).on('line', (line) => {
    const [, reason] = /"reason":"(\w+)"/.exec(line) ?? [];
    counts.set(reason, (counts.get(reason) ?? 0) + 1);
    isServing ||= line.includes('serving on');
    lastLine = line;
  });
  const exited = once(child, 'exit');
  const agent = new Agent({ keepAlive: true });

  async function until(check) {
    const hasEnded = () => child.exitCode !== null || child.signalCode !== null;
    await eventually(() => hasEnded() || check(), PATIENT);
    assert(!hasEnded(), `The daemon has ended: ${lastLine}`);
  }

  function stop() {
    agent.destroy();
    child.kill();
    return exited;
  }

  bench.teardown(stop);
  return {
    root,
    child,
    stop,
    hangUp: () => agent.destroy(),
    serving: () => until(() => isServing),
    /** Until its log has had that many events with that reason. */
    logged: (reason, count) => until(() => counts.get(reason) >= count),
    /** Takes JSON text, and gives the answer unparsed. */
    async call(method, path, body) {
      const outgoing = request({ socketPath: `${root}/mountwarden.sock`, method, path, agent });
      const [response] = await once(outgoing.end(body), 'response');
      const reply = await buffer(response);
      if (response.statusCode !== 200) assert.fail(`${method} ${path}: ${reply.toString()}`);
      return reply;
    },
  };
}

export const listOf = (items) => JSON.stringify({ apiVersion: 'v1', kind: 'List', items });

/** Times a new pod from apply to ready, with its Secret and ConfigMap, and then deletes it. */
export async function throughSocket({ root, call }, number) {
  const items = objectsOf(number);
  const wait = `/v1/pods/default/${nameOf(number)}/wait`;
  const micros = await timed(async () => {
    await call('POST', '/v1/objects', listOf(items));
    await call('GET', wait);
  });
  checkReady(root, number);
  await call('POST', '/v1/delete', JSON.stringify(refsOf(number)));
  await call('GET', `${wait}?until=gone`);
  checkGone(root, number);
  return micros;
}
