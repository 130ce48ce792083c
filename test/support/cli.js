// The command line and the daemon, as processes.
import { spawn } from 'node:child_process';
import { request } from 'node:http';
import { fileURLToPath } from 'node:url';
import { eventually } from './eventually.js';
import { cleanUp } from './processes.js';

export const CLI = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const SLOW = { timeoutMs: 30_000 };

/** Starts `mountwarden ARGS`, behind the program in `prefix` if there is one. */
export function startCli(args, { input = '', env = {}, prefix = [], cwd } = {}) {
  const child = spawn('setpriv', ['--pdeathsig=KILL', ...prefix, process.execPath, CLI, ...args], {
    cwd,
    env: { ...process.env, NODE_OPTIONS: '', MOUNTWARDEN_HOST_PROPAGATION: 'ignore', ...env },
  });
  const seen = { child, stdout: '', stderr: '', status: undefined };
  child.stdout.on('data', (chunk) => (seen.stdout += chunk));
  child.stderr.on('data', (chunk) => (seen.stderr += chunk));
  child.stdin.on('error', () => undefined).end(input);
  seen.ended = new Promise((resolve) => {
    child.once('close', (code, signal) => {
      seen.status = code ?? signal;
      resolve({ status: seen.status, stdout: seen.stdout, stderr: seen.stderr });
    });
  });
  return seen;
}

/** Gives `{ status, stdout, stderr }`. */
export const cli = (args, options) => startCli(args, options).ended;

/** Gives the response, unread. */
export function send(socketPath, method, path, body) {
  return new Promise((resolve, reject) => {
    const text = typeof body === 'object' && !Buffer.isBuffer(body) ? JSON.stringify(body) : body;
    request({ socketPath, method, path, agent: false }, resolve).on('error', reject).end(text);
  });
}

/** A daemon that is serving, and that is killed when the test ends. */
export async function startDaemon(t, root, args = [], options = {}) {
  const daemon = startCli(['run', '--root', root, ...args], options);
  const stop = async (signal = 'SIGTERM') => {
    daemon.child.kill(signal);
    return (await daemon.ended).status;
  };
  cleanUp(t, () => stop('SIGKILL'));
  await eventually(() => daemon.stderr.includes('serving on') || daemon.status !== undefined, SLOW);
  if (daemon.status !== undefined) throw new Error(`the daemon ended: ${daemon.stderr}`);

  const socket = options.socket ?? `${root}/mountwarden.sock`;
  const call = async (method, path, body) => {
    const response = await send(socket, method, path, body);
    const text = Buffer.concat(await response.toArray()).toString();
    const isJson = response.headers['content-type'] === 'application/json';
    return { status: response.statusCode, body: isJson ? JSON.parse(text) : text };
  };
  const expect = async (...request) => {
    const { status, body } = await call(...request);
    if (status !== 200) throw new Error(`${request[1]}: ${status} ${JSON.stringify(body)}`);
    return body;
  };
  const wait = (name, until) =>
    expect('GET', `/v1/pods/default/${name}/wait?until=${until}&timeoutMs=${SLOW.timeoutMs}`);
  const status = () => expect('GET', '/v1/status');
  return Object.assign(daemon, {
    socket,
    stop,
    call,
    state: status,
    /** Waits for a status that passes `check`, and gives what that gave. */
    until: (check) => eventually(async () => check(await status()), SLOW),
    podNamed: async (name) => (await status()).pods.find((pod) => pod.name === name),
    apply: (...objects) => expect('POST', '/v1/objects', objects.flat()),
    remove: (kind, name) => expect('DELETE', `/v1/objects/${kind}/default/${name}`),
    gone: (name) => wait(name, 'gone'),
    /** Gives the pod's volume paths by name. */
    async ready(name) {
      const { volumes } = await wait(name, 'ready');
      return Object.fromEntries(volumes.map((volume) => [volume.name, volume.path]));
    },
    async events() {
      const lines = (await expect('GET', '/v1/events')).split('\n').filter(Boolean);
      return lines.map((line) => JSON.parse(line));
    },
    /** Each sample's value, by its name and labels. */
    async metrics() {
      const samples = (await expect('GET', '/metrics')).matchAll(/^([^#].*) (\S+)$/gm);
      return Object.fromEntries(
        [...samples].map(([, name, value]) => [name.trim(), Number(value)]),
      );
    },
  });
}
