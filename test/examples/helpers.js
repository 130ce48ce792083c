import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { cleanUp, eventually } from '../support/index.js';

/** Starts a program of examples/embedding/. `ended` gives its status and all that it printed. */
export function startExample(t, name, ...args) {
  const file = fileURLToPath(new URL(`../../examples/embedding/${name}`, import.meta.url));
  const child = spawn(process.execPath, [file, ...args], { stdio: ['ignore', 'pipe', 'inherit'] });
  cleanUp(t, () => child.kill('SIGKILL'));
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  const exited = once(child, 'exit');
  return {
    ended: once(child, 'close').then(([status]) => ({ status, output })),
    prints: (pattern) => eventually(() => pattern.exec(output), { timeoutMs: 60_000 }),
    async crash() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

export const runExample = (t, name, ...args) => startExample(t, name, ...args).ended;
