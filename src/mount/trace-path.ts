/** Which filesystems a path leads through, found without asking any server. */
import { posix } from 'node:path';
import { join } from '../base/paths.js';
import type { MountNamespace } from './namespace.js';
import { Place } from './place.js';
import { linkTarget } from './steps.js';
import { deviceOf, hasServer, pathInFilesystem, type MountEntry } from './table/entry.js';
import type { MountTable } from './table/mount-table.js';

export interface Trace {
  /** The same for every bind of a file, and another once its filesystem is replaced. */
  file: string;
  /** The devices of the filesystems on the way that have a server. */
  servers: number[];
}

const MAX_LINKS = 40;

function topAt(table: MountTable, path: string, under?: MountEntry): MountEntry | undefined {
  const next = table.at(path).find((each) => !under || table.parentOf(each) === under);
  return next ? topAt(table, path, next) : under;
}

/** A local disk can hang too, so callers share each read. */
const reads = new WeakMap<MountEntry, Map<string, Promise<string | undefined>>>();

function linkAt(directory: Place, name: string, mount: MountEntry): Promise<string | undefined> {
  const running = reads.get(mount) ?? new Map<string, Promise<string | undefined>>();
  reads.set(mount, running);
  const path = join(directory.path, name);
  const read =
    running.get(path) ??
    directory
      .run([linkTarget(name)])
      .then(
        ([target]) => target,
        () => undefined,
      )
      .finally(() => running.delete(path));
  running.set(path, read);
  return read;
}

/** Links that only a server could read are taken for directories. */
export async function tracePath(
  namespace: MountNamespace,
  path: string,
  links = 0,
): Promise<Trace> {
  const table = await namespace.index.current();
  const names = posix.resolve(path).split('/').filter(Boolean);
  const servers = new Set<number>();
  let at = '/';
  let mount = topAt(table, at);
  for (const [index, name] of names.entries()) {
    const top = topAt(table, join(at, name), mount);
    if (mount && top === mount && servers.size === 0 && links < MAX_LINKS) {
      const target = await linkAt(Place.at(namespace, at), name, mount);
      const rest = names.slice(index + 1);
      if (target) return tracePath(namespace, posix.resolve(at, target, ...rest), links + 1);
    }
    at = join(at, name);
    mount = top;
    if (mount && hasServer(mount)) servers.add(deviceOf(mount));
  }
  const file = mount ? `${deviceOf(mount)} ${pathInFilesystem(mount, at)}` : at;
  return { file, servers: [...servers] };
}
