/** Where this process runs, which decides whether its mounts and paths are the host's. */
import { existsSync, readFileSync, statSync } from 'node:fs';
import { unlessItThrows } from '../../base/errors.js';

export type Surroundings =
  /** In the mount namespace of the machine's init. The machine may itself be a container. */
  | 'host'
  /** As the main process of an application container. */
  | 'container'
  /** As a systemd service that has a mount namespace of its own. */
  | 'sandboxed service'
  /** In some other mount namespace, such as one from `unshare -m`, or it can't be told. */
  | 'private namespace';

/** What runtimes put in front of a container's command. */
const WRAPPERS = /^(tini.*|docker-init|podman-init|catatonit|dumb-init)$/;
const MARKERS = ['/run/.containerenv', '/.dockerenv'];

const identityOf = (path: string): string | undefined =>
  unlessItThrows(() => {
    const { dev, ino } = statSync(path);
    return `${dev} ${ino}`;
  });

function isStartedByRuntime(): boolean {
  // With the host's PID namespace, init is the host's and has another root than ours.
  const initRoot = identityOf('/proc/1/root');
  if (initRoot !== undefined && initRoot !== identityOf('/')) return true;
  if (process.pid === 1) return true;
  const init = unlessItThrows(() => readFileSync('/proc/1/comm', 'utf8').trim()) ?? '';
  if (process.ppid !== 1 || !WRAPPERS.test(init)) return false;
  // Init also adopts background processes. The container's own command is its first child.
  const children = unlessItThrows(() => readFileSync('/proc/1/task/1/children', 'utf8'));
  return children === undefined || Number.parseInt(children, 10) === process.pid;
}

/** For the namespace at `mountNamespace`, or our own. */
export function findSurroundings(mountNamespace: string | undefined): Surroundings {
  const own = identityOf('/proc/self/ns/mnt');
  // Whoever names another namespace has said where the mounts belong.
  if (mountNamespace !== undefined && identityOf(mountNamespace) !== own) return 'host';
  const { env } = process;
  const isMarked =
    MARKERS.some((path) => existsSync(path)) ||
    Boolean(env['container'] ?? env['KUBERNETES_SERVICE_HOST']);
  if (isMarked && isStartedByRuntime()) return 'container';
  const init = identityOf('/proc/1/ns/mnt');
  if (init === own) return 'host';
  const isService = process.ppid === 1 && env['INVOCATION_ID'] !== undefined && init !== undefined;
  return isService ? 'sandboxed service' : 'private namespace';
}
