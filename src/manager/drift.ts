import type { Namespace } from '../mount/namespace.js';
import { deviceOf, type MountEntry } from '../mount/table/entry.js';

export interface WatchedMount {
  path: string;
  mountId: number;
}

interface Watch extends WatchedMount {
  onLost(path: string): void;
  /** Ids are reused, so once the mount has been seen in the table, its filesystem counts too. */
  device?: number;
}

/** New mounts are confirmed together, since without fanotify each look reads the whole table. */
const CONFIRM_AFTER_MS = 25;

/** Tells when something else unmounts a mount of ours. */
export class DriftWatch {
  readonly #namespace: Namespace;
  readonly #onError: (error: unknown) => void;
  readonly #byOwner = new Map<string, Watch[]>();
  readonly #byPath = new Map<string, Watch>();
  readonly #suspects = new Set<Watch>();
  readonly #unsubscribe: () => void;
  #timer: NodeJS.Timeout | undefined;

  constructor(namespace: Namespace, onError: (error: unknown) => void) {
    this.#namespace = namespace;
    this.#onError = onError;
    this.#unsubscribe = namespace.index.subscribe({
      onError,
      onEvents: (events) => {
        for (const { type, entry } of events) {
          const watch = type === 'unmounted' ? this.#byPath.get(entry.target) : undefined;
          if (watch) this.#suspect(watch, 0);
        }
      },
    });
  }

  /** Replaces the mounts that are watched for `owner`. `onLost` is called once for each. */
  watch(owner: string, mounts: readonly WatchedMount[], onLost: (path: string) => void): void {
    this.forget(owner);
    if (mounts.length === 0) return;
    const watches = mounts.map(({ path, mountId }) => ({ path, mountId, onLost }));
    this.#byOwner.set(owner, watches);
    for (const watch of watches) {
      this.#byPath.set(watch.path, watch);
      // A mount that goes before the index has seen it raises no event.
      this.#suspect(watch, CONFIRM_AFTER_MS);
    }
  }

  /** Comes before any unmount of our own. */
  forget(owner: string): void {
    for (const watch of this.#byOwner.get(owner) ?? []) {
      if (this.#byPath.get(watch.path) === watch) this.#byPath.delete(watch.path);
      this.#suspects.delete(watch);
    }
    this.#byOwner.delete(owner);
  }

  close(): void {
    this.#unsubscribe();
    clearTimeout(this.#timer);
    this.#byPath.clear();
  }

  #suspect(watch: Watch, withinMs: number): void {
    this.#suspects.add(watch);
    if (this.#timer && withinMs > 0) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => void this.#confirm().catch(this.#onError), withinMs).unref();
  }

  async #confirm(): Promise<void> {
    this.#timer = undefined;
    const suspects = [...this.#suspects];
    this.#suspects.clear();
    if (suspects.length === 0 || this.#byPath.size === 0) return;
    const table = await this.#namespace.index.current();
    for (const watch of suspects) {
      if (this.#byPath.get(watch.path) !== watch || isIntact(watch, table.byId(watch.mountId)))
        continue;
      this.#byPath.delete(watch.path);
      watch.onLost(watch.path);
    }
  }
}

function isIntact(watch: Watch, entry: MountEntry | undefined): boolean {
  return entry?.target === watch.path && (watch.device ??= deviceOf(entry)) === deviceOf(entry);
}
