const NONE: ReadonlySet<string> = new Set();

/** A set of names for each key. A key whose set is empty takes no memory. */
export class SetMap {
  readonly #sets = new Map<string, Set<string>>();

  get(key: string): ReadonlySet<string> {
    return this.#sets.get(key) ?? NONE;
  }

  add(key: string, name: string): void {
    this.#sets.set(key, (this.#sets.get(key) ?? new Set<string>()).add(name));
  }

  delete(key: string, name: string): void {
    const names = this.#sets.get(key);
    if (names?.delete(name) && names.size === 0) this.#sets.delete(key);
  }
}
