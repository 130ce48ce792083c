import { deviceOf, type MountEntry } from './entry.js';

const compare = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);

/** Mount entries, arranged for lookup. It knows nothing of the kernel. */
export class MountTable {
  readonly #byTarget: MountEntry[];
  readonly #byId = new Map<number, MountEntry>();
  readonly #byDevice = new Map<number, Set<MountEntry>>();

  constructor(entries: Iterable<MountEntry> = []) {
    this.#byTarget = [...entries];
    for (const entry of this.#byTarget) this.#register(entry);
    this.#byTarget.sort((a, b) => compare(a.target, b.target));
  }

  get entries(): readonly MountEntry[] {
    return this.#byTarget;
  }

  byId(id: number): MountEntry | undefined {
    return this.#byId.get(id);
  }

  parentOf(entry: MountEntry): MountEntry | undefined {
    return entry.parentId === entry.id ? undefined : this.#byId.get(entry.parentId);
  }

  /** Every mount of one filesystem. */
  ofDevice(device: { major: number; minor: number }): MountEntry[] {
    return [...(this.#byDevice.get(deviceOf(device)) ?? [])];
  }

  hasDevice(device: { major: number; minor: number }): boolean {
    return this.#byDevice.has(deviceOf(device));
  }

  /** The mounts whose target is exactly `path`: stacked ones and hidden twins too. */
  at(path: string): MountEntry[] {
    return this.#between(path, `${path}\0`);
  }

  /** The mounts at `path` and below it, each after those above it. */
  under(path: string): MountEntry[] {
    if (path === '/') return [...this.#byTarget];
    // "0" is the character after "/".
    return this.at(path).concat(this.#between(`${path}/`, `${path}0`));
  }

  add(entry: MountEntry): void {
    this.#byTarget.splice(this.#firstNotBefore(`${entry.target}\0`), 0, entry);
    this.#register(entry);
  }

  remove(entry: MountEntry): void {
    const index = this.#byTarget.indexOf(entry, this.#firstNotBefore(entry.target));
    if (index < 0) return;
    this.#byTarget.splice(index, 1);
    // The kernel may have given its id to a newer mount already.
    if (this.#byId.get(entry.id) === entry) this.#byId.delete(entry.id);
    const siblings = this.#byDevice.get(deviceOf(entry));
    siblings?.delete(entry);
    if (siblings?.size === 0) this.#byDevice.delete(deviceOf(entry));
  }

  #register(entry: MountEntry): void {
    this.#byId.set(entry.id, entry);
    const siblings = this.#byDevice.get(deviceOf(entry));
    if (siblings) siblings.add(entry);
    else this.#byDevice.set(deviceOf(entry), new Set([entry]));
  }

  #between(first: string, end: string): MountEntry[] {
    return this.#byTarget.slice(this.#firstNotBefore(first), this.#firstNotBefore(end));
  }

  #firstNotBefore(target: string): number {
    let low = 0;
    let high = this.#byTarget.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#byTarget[middle]?.target ?? '') < target) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
