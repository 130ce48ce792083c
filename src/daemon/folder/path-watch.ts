/** Tells when what some paths lead to may have changed. */
import { watch, type FSWatcher } from 'node:fs';
import { lstat, readlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode } from '../../base/errors.js';
import { isManifestFileName } from '../../frontends/pods/manifests/text/manifest-files.js';

const MAX_SYMLINKS = 40;
/** No name is empty, so this can stand for every manifest file of a directory. */
const MANIFESTS = '';

/** The names that matter, by the real path of their directory. */
type Interests = Map<string, Set<string>>;

const covers = (names: ReadonlySet<string> | undefined, name: string) =>
  names?.has(name) || (names?.has(MANIFESTS) && isManifestFileName(name));

function note(interests: Interests, directory: string, name: string): void {
  interests.set(directory, (interests.get(directory) ?? new Set<string>()).add(name));
}

/**
 * Resolves a path as the kernel does, and notes each symlink on the way, and the last name. That
 * is how a ConfigMap's `..data` and a deployment's `current` are followed. Gives the real path.
 */
async function trace(
  interests: Interests,
  from: string,
  path: string,
): Promise<string | undefined> {
  const names = path.split('/').filter(Boolean);
  let here = from;
  let symlinks = 0;
  for (let name = names.shift(); name !== undefined; name = names.shift()) {
    const next = join(here, name);
    const stats = await lstat(next).catch(() => undefined);
    if (!stats?.isDirectory() || names.length === 0) note(interests, here, name);
    if (!stats) return undefined;
    if (!stats.isSymbolicLink()) {
      here = next;
      continue;
    }
    const target = await readlink(next).catch(() => undefined);
    if (target === undefined || ++symlinks > MAX_SYMLINKS) return undefined;
    if (target.startsWith('/')) here = '/';
    names.unshift(...target.split('/').filter(Boolean));
  }
  return here;
}

export class PathWatch {
  readonly #onChange: () => void;
  readonly #watchers = new Map<string, { identity: string; watcher: FSWatcher }>();
  #interests: Interests = new Map();
  #isClosed = false;
  /** Where the folder was last found. */
  realPath: string | undefined;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  /** Gives whether it now watches something new, whose earlier changes it has missed. */
  async follow(folder: string, files: readonly string[]): Promise<boolean> {
    const interests: Interests = new Map();
    const realPath = await trace(interests, '/', folder);
    this.realPath = realPath ?? this.realPath;
    if (realPath !== undefined) {
      note(interests, realPath, MANIFESTS);
      for (const file of files) {
        if (file !== folder) await trace(interests, realPath, file.slice(dirname(file).length));
      }
    }
    let isNew = false;
    for (const [directory, names] of interests) {
      isNew ||= ![...names].every((name) => covers(this.#interests.get(directory), name));
    }
    this.#interests = interests;
    for (const directory of this.#watchers.keys())
      if (!interests.has(directory)) this.#drop(directory);
    for (const directory of interests.keys()) isNew = (await this.#watch(directory)) || isNew;
    return isNew;
  }

  close(): void {
    this.#isClosed = true;
    for (const directory of this.#watchers.keys()) this.#drop(directory);
  }

  async #watch(directory: string): Promise<boolean> {
    const stats = await lstat(directory).catch(() => undefined);
    const identity = stats?.isDirectory() ? `${stats.dev} ${stats.ino}` : undefined;
    if (identity === this.#watchers.get(directory)?.identity) return false;
    this.#drop(directory);
    if (identity === undefined || this.#isClosed) return false;
    try {
      const watcher = watch(directory, (_event, name) => this.#onEvent(directory, name));
      watcher.on('error', () => this.#onEvent(directory, null));
      this.#watchers.set(directory, { identity, watcher });
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
    }
    return true;
  }

  #onEvent(directory: string, name: string | null): void {
    // inotify names the directory itself when it goes. Its replacement may reuse the inode number.
    const isAboutItself = name === null || directory.endsWith(`/${name}`);
    if (isAboutItself) this.#drop(directory);
    if (isAboutItself || covers(this.#interests.get(directory), name)) this.#onChange();
  }

  #drop(directory: string): void {
    this.#watchers.get(directory)?.watcher.close();
    this.#watchers.delete(directory);
  }
}
