import { statSync } from 'node:fs';
import { addon, type ThreadPool } from './native/addon.js';
import { createPool, dispatch, dispatchSync, type RunOptions } from './native/dispatch.js';
import type { Results, Step } from './native/step.js';
import { MountIndex } from './table/mount-index.js';

export type { RunOptions, WaitOptions } from './native/dispatch.js';

export const MAX_THREADS = Number(process.env['MOUNTWARDEN_MAX_THREADS'] || 512);
if (!Number.isSafeInteger(MAX_THREADS) || MAX_THREADS < 1) {
  throw new RangeError('MOUNTWARDEN_MAX_THREADS must be a whole number above 0');
}

/** A mount namespace: the threads that work in it, and the index of its mounts. */
export class MountNamespace {
  static #own: MountNamespace | undefined;
  static readonly #joined = new Map<number, WeakRef<MountNamespace>>();

  readonly isOwn: boolean;
  readonly index: MountIndex;
  readonly #pool: ThreadPool;
  #users = 1;
  #inode = 0;

  /** Prefer `acquire`, which shares. */
  constructor(path: string | null) {
    this.isOwn = path === null;
    this.#pool = createPool(path, MAX_THREADS);
    this.index = new MountIndex(this.#pool);
  }

  static get own(): MountNamespace {
    return (MountNamespace.#own ??= new MountNamespace(null));
  }

  /** The namespace that a file such as /proc/1/ns/mnt stands for, or our own. Pair with `release`. */
  static acquire(path?: string): MountNamespace {
    if (path === undefined) return MountNamespace.own;
    const inode = statSync(path).ino;
    const shared = MountNamespace.#joined.get(inode)?.deref();
    if (shared) {
      shared.#users++;
      return shared;
    }
    const namespace = new MountNamespace(path);
    namespace.#inode = inode;
    try {
      // Only a thread can tell whether joining is allowed.
      namespace.runSync([]);
    } catch (error) {
      namespace.release();
      throw Object.assign(error as Error, { path });
    }
    MountNamespace.#joined.set(inode, new WeakRef(namespace));
    return namespace;
  }

  release(): void {
    if (this === MountNamespace.#own || --this.#users > 0) return;
    MountNamespace.#joined.delete(this.#inode);
    this.index.close();
    addon.closePool(this.#pool);
  }

  /** Runs steps in order, in one trip to a thread, and stops at the first that fails. */
  run<const Steps extends readonly Step[]>(
    steps: Steps,
    options?: RunOptions,
  ): Promise<Results<Steps>> {
    return dispatch(this.#pool, steps, options);
  }

  runSync<const Steps extends readonly Step[]>(steps: Steps): Results<Steps> {
    return dispatchSync(this.#pool, steps);
  }

  /** `stuck` counts the threads that have been in one call for over two seconds. */
  load(): { threads: number; stuck: number } {
    return addon.poolLoad(this.#pool);
  }
}
