const NONE: ReadonlySet<never> = new Set();

/** A set for each key. Most have one member, which is kept without a Set's 200 bytes. */
export class SetMap<Member = string, Key = string> {
  readonly #single = new Map<Key, Member>();
  readonly #several = new Map<Key, Set<Member>>();

  get(key: Key): ReadonlySet<Member> {
    const only = this.#single.get(key);
    return only === undefined ? (this.#several.get(key) ?? NONE) : new Set([only]);
  }

  add(key: Key, member: Member): void {
    if (this.#several.get(key)?.add(member)) return;
    const first = this.#single.get(key) ?? member;
    if (first === member) {
      this.#single.set(key, member);
    } else {
      this.#single.delete(key);
      this.#several.set(key, new Set([first, member]));
    }
  }

  delete(key: Key, member: Member): void {
    if (this.#single.get(key) === member) this.#single.delete(key);
    const members = this.#several.get(key);
    if (members?.delete(member) && members.size === 0) this.#several.delete(key);
  }
}
