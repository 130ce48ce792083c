import { addon, type Handle, type ThreadPool } from '../native/addon.js';
import { dispatchSync } from '../native/dispatch.js';
import { step, type Step } from '../native/step.js';
import { deviceOf, type MountEntry } from './entry.js';
import type { MountTable } from './mount-table.js';

/**
 * Renaming a directory moves the mounts below it, and the roots of binds, with no mount event. So
 * a query that must be exact has fanotify report the renames on the filesystem that it is about.
 */
export class RenameWatch {
  readonly #pool: ThreadPool;
  #events: Handle | undefined;
  readonly #watchedDevices = new Set<number>();
  /** How often each name occurs in targets and roots. Built when first needed. */
  #names: Map<string, number> | undefined;

  constructor(pool: ThreadPool) {
    this.#pool = pool;
  }

  covers(mount: MountEntry): boolean {
    return this.#watchedDevices.has(deviceOf(mount));
  }

  /** The step that starts watching the filesystem of the batch's current place. */
  watchStep(): Step<true> {
    this.#events ??= dispatchSync(this.#pool, [step<Handle>('openRenameEvents')])[0];
    return step('watchRenames', this.#events);
  }

  noteWatched(mount: MountEntry): void {
    this.#watchedDevices.add(deviceOf(mount));
  }

  /** Whether a rename since the last call may have changed some entry. */
  mayHaveChanged(table: MountTable): boolean {
    if (!this.#events) return false;
    const [renamed] = dispatchSync(this.#pool, [
      step<string[] | null>('readRenames', this.#events),
    ]);
    if (renamed === null) return true;
    if (renamed.length > 0 && !this.#names) {
      this.#names = new Map();
      for (const entry of table.entries) this.learn(entry);
    }
    return renamed.some((name) => this.#names?.has(name));
  }

  learn(entry: MountEntry): void {
    this.#count(entry, 1);
  }

  forget(entry: MountEntry, table: MountTable): void {
    this.#count(entry, -1);
    // The watch ends with the filesystem, and the next may get its number.
    if (!table.hasDevice(entry)) this.#watchedDevices.delete(deviceOf(entry));
  }

  reset(): void {
    this.#names = undefined;
    this.#watchedDevices.clear();
  }

  close(): void {
    if (this.#events) addon.closeHandle(this.#events);
  }

  #count(entry: MountEntry, change: number): void {
    if (!this.#names) return;
    for (const name of `${entry.target}/${entry.root}`.split('/')) {
      const count = (this.#names.get(name) ?? 0) + change;
      if (count > 0) this.#names.set(name, count);
      else this.#names.delete(name);
    }
  }
}
