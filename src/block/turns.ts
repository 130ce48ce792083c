/** Limits how many tasks run at once. One stops counting once it calls `passOn`, or after `turnMs`. */
export class Turns {
  readonly #waiting = new Set<() => void>();
  readonly #turnMs: number;
  #free: number;

  constructor(limit: number, turnMs: number) {
    this.#turnMs = turnMs;
    this.#free = limit;
  }

  async take<Result>(
    signal: AbortSignal,
    onWait: () => void,
    task: (passOn: () => void) => Promise<Result>,
  ): Promise<Result> {
    signal.throwIfAborted();
    if (this.#free > 0) {
      this.#free--;
    } else {
      onWait();
      await this.#wait(signal);
    }
    let hasTurn = true;
    const passOn = (): void => {
      if (!hasTurn) return;
      hasTurn = false;
      const [next] = this.#waiting;
      if (next) next();
      else this.#free++;
    };
    const timer = setTimeout(passOn, this.#turnMs).unref();
    try {
      return await task(passOn);
    } finally {
      clearTimeout(timer);
      passOn();
    }
  }

  #wait(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const end = (): void => {
        this.#waiting.delete(end);
        signal.removeEventListener('abort', end);
        if (signal.aborted) reject(signal.reason as Error);
        else resolve();
      };
      this.#waiting.add(end);
      signal.addEventListener('abort', end);
    });
  }
}
