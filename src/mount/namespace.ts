import { statSync } from 'node:fs';
import { addon, type Pool } from './native/addon.js';
import { createPool, dispatch, dispatchSync, type RunOptions } from './native/dispatch.js';
import type { Results, Step } from './native/step.js';
import { MountIndex } from './table/mount-index.js';

export type { RunOptions, WaitOptions } from './native/dispatch.js';

export const MAX_THREADS = Number(process.env['MOUNTWARDEN_MAX_THREADS'] || 512);
if (!Number.isSafeInteger(MAX_THREADS) || MAX_THREADS < 1) {
  throw new RangeError('MOUNTWARDEN_MAX_THREADS must be a whole number above 0');
}

/** A mount namespace: the threads that work in it, and the index of its mounts. */
export class Namespace {
  static #own: Namespace | undefined;
  static readonly #joined = new Map<number, WeakRef<Namespace>>();

  readonly isOwn: boolean;
  readonly index: MountIndex;
  readonly #pool: Pool;
  #users = 1;
  #inode = 0;

  /** Prefer `acquire`, which shares. */
  constructor(path: string | null) {
    this.isOwn = path === null;
    this.#pool = createPool(path, MAX_THREADS);
    this.index = new MountIndex(this.#pool);
  }

  static get own(): Namespace {
    return (Namespace.#own ??= new Namespace(null));
  }

  /** The namespace that a file such as /proc/1/ns/mnt stands for, or our own. Pair with `release`. */
  static acquire(path?: string): Namespace {
    if (path === undefined) return Namespace.own;
    const inode = statSync(path).ino;
    const shared = Namespace.#joined.get(inode)?.deref();
    if (shared) {
      shared.#users++;
      return shared;
    }
    const namespace = new Namespace(path);
    namespace.#inode = inode;
    try {
      // Only a thread can tell whether joining is allowed.
      namespace.runSync([]);
    } catch (error) {
      namespace.release();
      throw Object.assign(error as Error, { path });
    }
    Namespace.#joined.set(inode, new WeakRef(namespace));
    return namespace;
  }

  release(): void {
    if (this === Namespace.#own || --this.#users > 0) return;
    Namespace.#joined.delete(this.#inode);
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
