import type { MountEntry } from './entry.js';

const compare = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);

/** Mount entries sorted by one of their paths, so that those below a directory are adjacent. */
export class ByPath {
  readonly entries: MountEntry[];
  readonly #field: 'target' | 'root';

  constructor(field: 'target' | 'root', entries: Iterable<MountEntry>) {
    this.#field = field;
    this.entries = [...entries].sort((a, b) => compare(a[field], b[field]));
  }

  at(path: string): MountEntry[] {
    return this.#between(path, `${path}\0`);
  }

  under(path: string): MountEntry[] {
    if (path === '/') return [...this.entries];
    // "0" is the character after "/".
    return this.at(path).concat(this.#between(`${path}/`, `${path}0`));
  }

  add(entry: MountEntry): void {
    this.entries.splice(this.#firstNotBefore(`${entry[this.#field]}\0`), 0, entry);
  }

  remove(entry: MountEntry): boolean {
    const index = this.entries.indexOf(entry, this.#firstNotBefore(entry[this.#field]));
    if (index >= 0) this.entries.splice(index, 1);
    return index >= 0;
  }

  #between(first: string, end: string): MountEntry[] {
    return this.entries.slice(this.#firstNotBefore(first), this.#firstNotBefore(end));
  }

  #firstNotBefore(path: string): number {
    let low = 0;
    let high = this.entries.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.entries[middle]?.[this.#field] ?? '') < path) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
