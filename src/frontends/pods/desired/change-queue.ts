import { inSlices, type Sliced } from '../../../base/slices.js';

/**
 * Makes changes to desired state one at a time, in the order of the calls. A small one is made at
 * once. A large one gives the event loop turns, and nothing acts on it until it is whole.
 */
export class ChangeQueue {
  readonly #pauseWork: () => () => void;
  readonly #signal: AbortSignal;
  #last: Promise<unknown> | undefined;

  /** `pauseWork` returns the function that resumes it. */
  constructor(pauseWork: () => () => void, signal: AbortSignal) {
    this.#pauseWork = pauseWork;
    this.#signal = signal;
  }

  /** Resolves once the changes asked for so far are made or refused. Undefined if they are. */
  get pending(): Promise<unknown> | undefined {
    return this.#last;
  }

  /** An input that is still being validated keeps its place in the order. */
  async make<Input, Result>(
    input: Input | Promise<Input>,
    change: (input: Input) => Sliced<Result>,
  ): Promise<Result> {
    const made =
      this.#last || input instanceof Promise
        ? Promise.allSettled([input, this.#last]).then(async () => this.#run(change(await input)))
        : this.#run(change(input));
    if (made instanceof Promise) {
      const last = Promise.allSettled([made]).then(() => {
        if (this.#last === last) this.#last = undefined;
      });
      this.#last = last;
    }
    return made;
  }

  #run<Result>(change: Sliced<Result>): Result | Promise<Result> {
    this.#signal.throwIfAborted();
    const made = inSlices(change, this.#signal);
    return made instanceof Promise ? made.finally(this.#pauseWork()) : made;
  }
}
