/** The running kubelet, as /proc describes it. */
import { readFileSync, readdirSync } from 'node:fs';
import { hasCode } from '../base/errors.js';
import { isWithin } from '../base/paths.js';
import { MountNamespace } from '../mount/namespace.js';
import { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import { pathInFilesystem } from '../mount/table/entry.js';
import { DEFAULT_KUBELET_ROOT } from './kubelet-root.js';
import { hostOf } from './survey/mounts.js';
import { textOf, tryAt } from './survey/node-files.js';

export interface Process {
  pid: number;
  command: string;
  cgroups: string;
}

export interface Kubelet {
  pid: number;
  /** Otherwise its root is not known, and it counts as running because it may be. */
  isCertain: boolean;
  startedMs: number;
  /** As given on its command line, with relative paths made absolute. */
  root: string;
  kubeconfig?: string | undefined;
  config?: string | undefined;
  configDirectory?: string | undefined;
  hostname?: string | undefined;
  manifests?: string | undefined;
}

/** A kubelet that is a process of its own, as it also is under RKE2 and k0s. */
const KUBELET_COMMAND = /^(kubelet([-_.]v?\d.*)?|hyperkube)$/;
/** These run it inside a program of their own, whose command line need not tell its root. */
const EMBEDDING_COMMAND = /^(kubelite|microshift|edgecore|k3s([-_. ].*)?)$/;
const MICROK8S_ARGUMENTS = '/var/snap/microk8s/current/args/kubelet';
const TICKS_PER_SECOND = 100;
const READ_TIMEOUT_MS = 2000;

export async function listProcesses(): Promise<Process[]> {
  const pids = readdirSync('/proc').map(Number).filter(Number.isInteger);
  const found = await MountNamespace.own.run(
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

/** As MicroK8s reads it: no comments, no quotes, and variables from its environment. */
function argumentsIn(text: string, environment: readonly string[]): string[] {
  const valueOf = (name: string): string =>
    environment.find((each) => each.startsWith(`${name}=`))?.slice(name.length + 1) ?? '';
  return text
    .replaceAll(/^\s*#.*|["']/gm, '')
    .split(/\s+/)
    .map((word) =>
      word.replaceAll(/\$\{(\w+)\}|\$(\w+)/g, (_, a?: string, b?: string) => valueOf(a ?? b ?? '')),
    );
}

/** Reading cmdline or environ takes a lock that a stuck process may hold. */
const inProc = <const Steps extends readonly steps.Step[]>(pid: number, reads: Steps) =>
  Place.at(MountNamespace.own, `/proc/${pid}`)
    .isolated()
    .run(reads, { timeoutMs: READ_TIMEOUT_MS });

async function describe(namespace: MountNamespace, { pid, command }: Process): Promise<Kubelet> {
  const [cmdline, stat, cwd, { uid }] = await inProc(pid, [
    steps.readFile('cmdline'),
    steps.readFile('stat'),
    steps.linkTarget('cwd'),
    steps.stat(),
  ]);
  let argv = cmdline.toString().split('\0');
  const pathOf = (name: string): string | undefined => {
    const path = flagOf(argv, name);
    return path === undefined || path.startsWith('/') ? path : `${cwd}/${path}`;
  };
  if (command === 'kubelite') {
    const [environ] = await inProc(pid, [steps.readFile('environ')]);
    const text = await textOf(namespace, pathOf('kubelet-args-file') ?? MICROK8S_ARGUMENTS);
    argv = argumentsIn(text, environ.toString().split('\0'));
  }
  const startTicks = Number(stat.toString().split(') ').at(-1)?.split(' ')[19]);
  const uptime = Number.parseFloat(readFileSync('/proc/uptime', 'utf8'));
  return {
    pid,
    isCertain: true,
    startedMs: Date.now() - 1000 * (uptime - startTicks / TICKS_PER_SECOND),
    root: pathOf('root-dir') ?? DEFAULT_KUBELET_ROOT,
    // Any user can call a process kubelet, and a kubeconfig can name a program for us to run.
    kubeconfig: uid === 0 || uid === process.geteuid?.() ? pathOf('kubeconfig') : undefined,
    config: pathOf('config'),
    configDirectory: pathOf('config-dir'),
    hostname: flagOf(argv, 'hostname-override'),
    manifests: pathOf('pod-manifest-path'),
  };
}

async function identityOf(namespace: MountNamespace, path: string): Promise<string | undefined> {
  const status = await tryAt(namespace, path, steps.stat());
  return status && `${status.major}:${status.minor}:${status.inode}`;
}

/** False only if the process has ended, or none of its mounts shows the directory. */
async function mayReach(namespace: MountNamespace, pid: number, path: string): Promise<boolean> {
  const host = await hostOf(Place.at(namespace, path), await namespace.index.current());
  if (!host) return true;
  const ours = pathInFilesystem(host, path).replaceAll(
    /[ \t\n\\]/g,
    (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, '0')}`,
  );
  try {
    // Any user may read a process's mountinfo.
    const [table] = await inProc(pid, [steps.readFile('mountinfo')]);
    const roots = new RegExp(`^\\d+ \\d+ ${host.major}:${host.minor} (\\S+)`, 'gm');
    return [...table.toString().matchAll(roots)].some(([, root = '']) => isWithin(ours, root));
  } catch (error) {
    return !hasCode(error, 'ENOENT', 'ESRCH', 'EINVAL');
  }
}

/**
 * The kubelets that serve `root` or may, likeliest first. With no root, those whose own is known
 * and in reach. Directories are compared, not paths: a node that runs in a container on this one
 * has the same path.
 */
export async function findKubelets(
  namespace: MountNamespace,
  processes: readonly Process[],
  root?: string,
): Promise<Kubelet[]> {
  const found: Kubelet[] = [];
  for (const candidate of processes) {
    const { pid, command } = candidate;
    if (!KUBELET_COMMAND.test(command) && !EMBEDDING_COMMAND.test(command)) continue;
    const kubelet = await describe(namespace, candidate).catch(() => undefined);
    const theirs = kubelet && (await identityOf(namespace, `/proc/${pid}/root${kubelet.root}`));
    const ours = kubelet && (await identityOf(namespace, root ?? kubelet.root));
    if (kubelet && theirs && theirs === ours) {
      found.push(kubelet);
      continue;
    }
    const servesAnother = theirs && ours && KUBELET_COMMAND.test(command);
    if (root === undefined || servesAnother || !(await mayReach(namespace, pid, root))) continue;
    found.push({ pid, startedMs: Infinity, ...kubelet, root, isCertain: false });
  }
  // The newest is the cautious choice: a kubelet tracks the volumes that were there at its start.
  return found.sort(
    (a, b) => Number(b.isCertain) - Number(a.isCertain) || b.startedMs - a.startedMs,
  );
}
