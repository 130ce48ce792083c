/** Lets every promise that can settle do so. */
export const drain = () => new Promise((resolve) => setImmediate(resolve));

/** A clock that moves only when told to. */
export class VirtualClock {
  time = 0;
  timers = new Set();
  #seed = 1;

  now = () => this.time;

  after = (ms, action) => {
    const timer = { at: this.time + ms, action };
    this.timers.add(timer);
    return () => this.timers.delete(timer);
  };

  random = () => (this.#seed = (this.#seed * 48_271) % 2_147_483_647) / 2_147_483_647;

  async advance(ms) {
    const end = this.time + ms;
    for (;;) {
      await drain();
      const [next] = [...this.timers].toSorted((a, b) => a.at - b.at);
      if (!next || next.at > end) break;
      this.time = next.at;
      this.timers.delete(next);
      next.action();
    }
    this.time = end;
  }
}
