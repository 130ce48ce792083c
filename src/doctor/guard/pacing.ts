const WINDOW_MS = 60_000;
const FIRST_BACKOFF_MS = 5000;
const LAST_BACKOFF_MS = 300_000;

/** Bounds how fast a mistake could spread: so many starts in any minute. */
export class RateLimit {
  readonly #perMinute: number;
  #starts: number[] = [];

  constructor(perMinute: number) {
    this.#perMinute = perMinute;
  }

  waitMs(now: number): number {
    this.#starts = this.#starts.filter((start) => now - start < WINDOW_MS);
    const oldest = this.#starts.at(-this.#perMinute);
    return oldest === undefined ? 0 : oldest + WINDOW_MS - now;
  }

  record(now: number): void {
    this.#starts.push(now);
  }
}

/** Keeps a repair that keeps failing from using up the rate limit. */
export class Backoff {
  readonly #entries = new Map<string, { delayMs: number; until: number }>();

  waitMs(key: string, now: number): number {
    return Math.max(0, (this.#entries.get(key)?.until ?? 0) - now);
  }

  /** Those that have been tried least go first. */
  rankOf(key: string): number {
    return this.#entries.get(key)?.delayMs ?? 0;
  }

  record(key: string, now: number): void {
    const delayMs = Math.min(Math.max(2 * this.rankOf(key), FIRST_BACKOFF_MS), LAST_BACKOFF_MS);
    this.#entries.set(key, { delayMs, until: now + delayMs });
  }

  keepOnly(keys: ReadonlySet<string>): void {
    for (const key of this.#entries.keys()) if (!keys.has(key)) this.#entries.delete(key);
  }
}
