import { ignoring } from '../base/errors.js';
import { isWithin, join, split } from '../base/paths.js';
import type { MountNamespace, RunOptions } from './namespace.js';
import { Place } from './place.js';
import { locate, open, realPath, type Location } from './steps.js';
import { copyOf, pathInFilesystem, type MountEntry } from './table/entry.js';

interface Resolved extends Location {
  /** As the mount table spells it. */
  path: string;
}

/** Follows symlinks. Undefined for a missing path. */
async function resolvePath(
  namespace: MountNamespace,
  path: string,
  options?: RunOptions,
): Promise<Resolved | undefined> {
  const found = await Place.at(namespace, path)
    .run([realPath, locate()], options)
    .catch(ignoring('ENOENT', 'ENOTDIR'));
  return found && { path: found[0], ...found[1] };
}

/** For a path that may not exist: resolves as much of it as does. */
export async function resolveLeniently(
  namespace: MountNamespace,
  path: string,
  options?: RunOptions,
): Promise<{ path: string; mountId: number }> {
  const resolved = await resolvePath(namespace, path, options);
  if (resolved) return resolved;
  const { parent, name } = split(path);
  const above = await resolveLeniently(namespace, parent, options);
  return { path: join(above.path, name), mountId: above.mountId };
}

export async function listMounts(
  namespace: MountNamespace,
  under: string | undefined,
  options: RunOptions,
): Promise<MountEntry[]> {
  if (under === undefined) return namespace.index.read(options);
  const resolved = await resolvePath(namespace, under, options);
  if (!resolved) return [];
  if (!namespace.index.followsEvents) {
    const mounts = await namespace.index.read(options);
    return mounts.filter(({ target }) => isWithin(target, resolved.path));
  }
  const table = await namespace.index.exactAround(resolved.path, resolved.mountId);
  return namespace.index.under(table, resolved.path).map(copyOf);
}

export function listMountsSync(namespace: MountNamespace, under: string | undefined): MountEntry[] {
  if (under === undefined) return namespace.index.readSync();
  try {
    const [, path] = namespace.runSync([open(under), realPath]);
    return namespace.index.readSync().filter(({ target }) => isWithin(target, path));
  } catch (error) {
    if (error instanceof Error && 'path' in error && error.path !== under) throw error;
    return ignoring('ENOENT', 'ENOTDIR')(error) ?? [];
  }
}

/** Other mounts of the directory at `path`, or of one below it. */
export async function mountRefs(
  namespace: MountNamespace,
  path: string,
  options: RunOptions,
): Promise<MountEntry[]> {
  const resolved = await resolvePath(namespace, path, options);
  if (!resolved) return [];
  const table = await namespace.index.exactAround(resolved.path, resolved.mountId);
  const host = table.byId(resolved.mountId);
  if (!host) return [];
  const directory = pathInFilesystem(host, resolved.path);
  // A propagated copy or a second layer at the same path doesn't count as another use.
  const isReference = (entry: MountEntry): boolean =>
    isWithin(entry.root, directory) && entry.target !== resolved.path;
  return namespace.index
    .reread(table.ofDevice(host).filter(isReference))
    .filter(isReference)
    .map(copyOf);
}
