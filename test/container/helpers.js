// These tests run in scripts/lab/container.sh, whose mount namespace is the containers' host.
import { spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { parse } from 'yaml';
import { cleanUp, eventually, run, scratch } from '../support/index.js';

export const IMAGE = 'localhost/mountwarden:test';
export const PATIENCE = { timeoutMs: 60_000, intervalMs: 500 };
const CLI = new URL('../../dist/cli/main.js', import.meta.url).pathname;

if (process.env.PATH.split(':')[0] !== '/run/bin') {
  throw new Error('Run these tests with `npm run test:container`.');
}

// By default podman raises these, which root may not do everywhere.
const LIMITS = ['--ulimit=nofile=4096', '--ulimit=nproc=4096'];

export const podman = (...args) => run('podman', args);

/** Runs a container to its end. Gives `{ status, stdout, stderr }`. */
export const runContainer = (...args) =>
  spawnSync('podman', ['run', '--rm', '--timeout=120', ...LIMITS, ...args], { encoding: 'utf8' });

/** The folders that the compose file asks of a host. `shared: false` puts them on a private mount. */
export function makeHost(t, { shared = true } = {}) {
  const dir = scratch(t, { shared });
  const host = { root: `${dir}/root`, manifests: `${dir}/manifests`, sources: `${dir}/sources` };
  for (const folder of Object.values(host)) fs.mkdirSync(folder);
  return host;
}

/** A service of deploy/compose.yaml as arguments for `podman run`, so that the file is what is tested. */
export function argumentsOf(name, { root, manifests, sources }) {
  const variables = { MOUNTWARDEN_ROOT: root, MOUNTWARDEN_MANIFESTS: manifests, SOURCES: sources };
  const text = fs
    .readFileSync(new URL('../../deploy/compose.yaml', import.meta.url), 'utf8')
    .replaceAll(/\$\{(\w+):-[^}]*\}/g, (_, variable) => variables[variable]);
  const service = parse(text, { merge: true }).services[name];
  return [
    `--privileged=${service.privileged}`,
    `--read-only=${service.read_only}`,
    `--pid=${service.pid}`,
    `--network=${service.network_mode}`,
    `--ulimit=core=${service.ulimits.core}`,
    ...Object.entries(service.environment).map(([key, value]) => `--env=${key}=${value}`),
    ...service.volumes.map(({ source, target, read_only: isReadOnly, bind }) => {
      const options = [isReadOnly ? 'ro' : 'rw', bind?.propagation ?? 'rprivate'];
      return `--volume=${source}:${target}:${options.join(',')}`;
    }),
  ];
}

/** The command line on the host, which reaches the daemon through the socket in the root. */
export const client = ({ root }, args, input) =>
  run(process.execPath, [CLI, ...args, `--root=${root}`], { input });

/** Starts a container that is removed when the test ends. Gives its name. */
export function startContainer(t, ...args) {
  const name = randomUUID();
  cleanUp(t, () => podman('rm', '--force', '--ignore', '--time=0', name));
  podman('run', '--detach', `--name=${name}`, ...LIMITS, ...args);
  return name;
}

/** Gives the container's name, once its daemon answers. */
export async function startDaemon(t, host, args) {
  const name = startContainer(t, ...args, IMAGE);
  const outcome = await eventually(() => {
    try {
      client(host, ['status']);
      return 'serving';
    } catch {
      return podman('inspect', '--format={{.State.Running}}', name).trim() === 'false' && 'ended';
    }
  }, PATIENCE);
  if (outcome === 'serving') return name;
  throw new Error(`the daemon ended: ${spawnSync('podman', ['logs', name]).stderr.toString()}`);
}

export const podOf = (host, name) => JSON.parse(client(host, ['status', name, '--json']));

export const apply = (host, items, ...flags) =>
  client(
    host,
    ['apply', '-f', '-', ...flags],
    JSON.stringify({ apiVersion: 'v1', kind: 'List', items }),
  );
