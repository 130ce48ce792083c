// Kubelet-shaped trees, and the command line aimed at them.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { cleanUp, mountTmpfs, run, scratch } from '../support/index.js';
import { startChild } from '../support/processes.js';

export const MAIN = join(import.meta.dirname, '../../dist/cli/main.js');
export const NODE = 'node1';
export const DRIVER = 'disk.example.com';
export const HOUR_AGO = new Date(Date.now() - 3_600_000);

export function put(path, content = '') {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

export function start(t, args, { wrapper = [] } = {}) {
  const [command, ...rest] = [...wrapper, process.execPath, MAIN, ...args];
  const child = spawn(command, rest, { env: { PATH: process.env.PATH } });
  const output = { stdout: '', stderr: '' };
  child.stdout.on('data', (chunk) => (output.stdout += chunk));
  child.stderr.on('data', (chunk) => (output.stderr += chunk));
  const ended = once(child, 'close').then(([status]) => ({ status, ...output }));
  cleanUp(t, () => (child.kill('SIGKILL'), ended));
  return { child, output, ended };
}

export async function cli(t, args, { input, ...options } = {}) {
  const { child, ended } = start(t, args, options);
  child.stdin.end(input);
  const result = await ended;
  return args.includes('--json') && result.stdout
    ? { ...result, ...JSON.parse(result.stdout) }
    : result;
}

/** A pod as the API server has it. */
export function podObject({ uid = randomUUID(), name, namespace = 'shop', state, ...metadata }) {
  const time = HOUR_AGO.toISOString();
  const isStopped = state === 'terminating' || state === 'finished';
  const isDeleted = state === 'terminating' || state === 'stopping';
  const container = isStopped ? { terminated: { finishedAt: time } } : { running: {} };
  return {
    kind: 'Pod',
    metadata: { uid, name, namespace, ...(isDeleted && { deletionTimestamp: time }), ...metadata },
    spec: { nodeName: NODE },
    status: {
      phase: isStopped ? 'Succeeded' : 'Running',
      containerStatuses: [{ name: 'app', state: container }],
    },
  };
}

function podDirectory(path) {
  mkdirSync(`${path}/volumes`, { recursive: true });
  put(`${path}/etc-hosts`);
  const volumePath = (plugin, name) => `${path}/volumes/kubernetes.io~${plugin}/${name}`;
  const volume = (plugin, name) => {
    mkdirSync(volumePath(plugin, name), { recursive: true });
    return volumePath(plugin, name);
  };
  return {
    path,
    volume,
    emptyDir: (name = 'cache') => dirname(put(`${volume('empty-dir', name)}/file`, 'scratch')),
    secret: (name = 'key') => dirname(put(`${mountTmpfs(volume('secret', name))}/pass`, 'hunter2')),
    /** Gives the mount point. */
    csi(name = 'pv') {
      const record = JSON.stringify({ driverName: DRIVER, volumeHandle: `vol-${name}` });
      utimesSync(put(`${volumePath('csi', name)}/vol_data.json`, record), HOUR_AGO, HOUR_AGO);
      return volume('csi', `${name}/mount`);
    },
    age: (time = HOUR_AGO) => utimesSync(path, time, time),
  };
}

/** Every command gets this root, and a pod list of the test's own. */
export function kubeletTree(t, options) {
  const base = scratch(t, options);
  const root = `${base}/kubelet`;
  mkdirSync(`${root}/pods`, { recursive: true });
  const items = [
    podObject({ name: 'dns', namespace: 'kube-system', state: 'live' }),
    podObject({ name: 'front', state: 'live' }),
  ];
  const listFile = (document = { kind: 'List', items }) =>
    put(`${base}/pods.json`, JSON.stringify(document));
  const command = (name, args, source = ['--pods', listFile()]) =>
    cli(t, [name, '--kubelet-root', root, ...source, ...args]);
  return {
    base,
    root,
    items,
    listFile,
    command,
    /** `state` is live, stopping, terminating or finished, or orphaned for no entry in the list. */
    pod(state, { uid = randomUUID(), name = state, ...metadata } = {}) {
      const object = podObject({ uid, name, state, ...metadata });
      if (state !== 'orphaned') items.push(object);
      return { uid, object, ...podDirectory(`${root}/pods/${uid}`) };
    },
    /** A kubelet for this root, with the directory of a pod that it runs. */
    kubelet(...flags) {
      podDirectory(`${root}/pods/${items[0].metadata.uid}`);
      return fakeKubelet(t, ['--root-dir', root, ...flags]);
    },
    doctor: (...args) => command('doctor', ['--json', '--probe-timeout=500ms', ...args]),
    sweep: (...args) =>
      command('sweep', ['--json', '--apply', '--min-age=0', '--probe-timeout=500ms', ...args]),
  };
}

/** Any disk on the machine that is detached lazily can add a DeviceStillInUse, so that is left out. */
export const kindsOf = ({ findings }, pod) =>
  findings
    .filter((each) => (pod ? each.pod?.uid === pod.uid : each.kind !== 'DeviceStillInUse'))
    .map(({ kind }) => kind);

export const findingOf = ({ findings }, kind) => findings.find((each) => each.kind === kind);

/** A process with the kubelet's name and these flags, which does nothing. */
export async function fakeKubelet(t, flags, { name = 'kubelet', wrapper = [] } = {}) {
  const program = `${scratch(t)}/${name}`;
  symlinkSync(run('sh', ['-c', 'command -v perl']).trim(), program);
  const script = 'syswrite STDOUT, "ready"; <STDIN>';
  const { child, stop } = await startChild(t, [...wrapper, program, '-e', script, '--', ...flags]);
  return { pid: child.pid, stop };
}
