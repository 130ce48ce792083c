/** The running kubelet, as /proc describes it. */
import { readFileSync, readdirSync } from 'node:fs';
import { Namespace } from '../mount/namespace.js';
import { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import { DEFAULT_KUBELET_ROOT } from './kubelet-root.js';

export interface Process {
  pid: number;
  command: string;
  cgroups: string;
}

export interface Kubelet {
  pid: number;
  startedMs: number;
  /** As given on its command line, with relative paths made absolute. */
  root: string;
  kubeconfig: string | undefined;
  config: string | undefined;
  hostname: string | undefined;
  manifests: string | undefined;
}

/** These distributions run the kubelet inside a program of their own. */
const KUBELET_COMMAND = /^(kubelet|kubelite|microshift|k3s(-server|-agent)?)$/;
const TICKS_PER_SECOND = 100;
const READ_TIMEOUT_MS = 2000;

export async function listProcesses(): Promise<Process[]> {
  const pids = readdirSync('/proc').map(Number).filter(Number.isInteger);
  const found = await Namespace.own.run(
    pids.map((pid) => steps.step<Omit<Process, 'pid'> | null>('describeProcess', pid)),
  );
  return pids.flatMap((pid, index) => (found[index] ? { pid, ...found[index] } : []));
}

/** The last value of a flag, in any spelling that the kubelet accepts. */
export function flagOf(argv: readonly string[], name: string): string | undefined {
  let value: string | undefined;
  for (const [index, argument] of argv.entries()) {
    const [, key, inline] = /^--(?:kubelet-arg=)?([\w-]+)(?:=(.*))?$/s.exec(argument) ?? [];
    if (key?.replaceAll('_', '-') === name) value = inline ?? argv[index + 1];
  }
  return value || undefined;
}

async function describe(pid: number): Promise<Kubelet | undefined> {
  // Reading cmdline takes a lock that a stuck process may hold.
  const read = await Place.at(Namespace.own, `/proc/${pid}`)
    .isolated()
    .run([steps.readFile('cmdline'), steps.readFile('stat'), steps.linkTarget('cwd')], {
      timeoutMs: READ_TIMEOUT_MS,
    })
    .catch(() => undefined);
  if (!read) return undefined;
  const [cmdline, stat, cwd] = read;
  const argv = cmdline.toString().split('\0');
  const pathOf = (name: string): string | undefined => {
    const path = flagOf(argv, name);
    return path === undefined || path.startsWith('/') ? path : `${cwd}/${path}`;
  };
  const startTicks = Number(stat.toString().split(') ').at(-1)?.split(' ')[19]);
  const uptime = Number.parseFloat(readFileSync('/proc/uptime', 'utf8'));
  return {
    pid,
    startedMs: Date.now() - 1000 * (uptime - startTicks / TICKS_PER_SECOND),
    root: pathOf('root-dir') ?? DEFAULT_KUBELET_ROOT,
    kubeconfig: pathOf('kubeconfig'),
    config: pathOf('config'),
    hostname: flagOf(argv, 'hostname-override'),
    manifests: pathOf('pod-manifest-path'),
  };
}

async function identityOf(namespace: Namespace, path: string): Promise<string | undefined> {
  const [status] = await Place.at(namespace, path)
    .run([steps.stat()], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  return status && `${status.major}:${status.minor}:${status.inode}`;
}

/**
 * The kubelets that serve `root`, or with no root those whose own is in reach. Directories are
 * compared, not paths: a node that runs in a container on this one has the same path.
 */
export async function findKubelets(
  namespace: Namespace,
  processes: readonly Process[],
  root?: string,
): Promise<Kubelet[]> {
  const found: Kubelet[] = [];
  for (const { pid } of processes.filter(({ command }) => KUBELET_COMMAND.test(command))) {
    const kubelet = await describe(pid);
    if (!kubelet) continue;
    const theirs = await identityOf(namespace, `/proc/${pid}/root${kubelet.root}`);
    if (theirs && theirs === (await identityOf(namespace, root ?? kubelet.root))) {
      found.push(kubelet);
    }
  }
  return found;
}
