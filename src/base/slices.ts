import { setImmediate as nextTurn } from 'node:timers/promises';

/** Work that says, by yielding, where it may be interrupted. */
export type Sliced<Result = void> = Generator<undefined, Result>;

const SLICE_MS = 8;
/** Work of fewer steps is never interrupted, however slow the machine. */
const STEPS_AT_ONCE = 256;

/** Gives the result at once if the work is small. Otherwise the event loop gets turns meanwhile. */
export function inSlices<Result>(
  work: Sliced<Result>,
  signal?: AbortSignal,
): Result | Promise<Result> {
  const slice = (minSteps: number): IteratorResult<undefined, Result> => {
    const endsAt = performance.now() + SLICE_MS;
    for (let steps = 1; ; steps++) {
      const step = work.next();
      if (step.done || (steps >= minSteps && performance.now() > endsAt)) return step;
    }
  };
  const goOn = async (): Promise<Result> => {
    for (;;) {
      await nextTurn();
      signal?.throwIfAborted();
      const step = slice(1);
      if (step.done) return step.value;
    }
  };
  const first = slice(STEPS_AT_ONCE);
  return first.done ? first.value : goOn();
}

export function atOnce<Result>(work: Sliced<Result>): Result {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
}

/** Leaves out the results that are undefined. */
export function* mapSliced<Item, Result>(
  items: Iterable<Item>,
  change: (item: Item) => Result | undefined,
): Sliced<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    const result = change(item);
    if (result !== undefined) results.push(result);
    yield;
  }
  return results;
}

/** `mapSliced`, run to its end with turns for the event loop. */
export const mapInSlices = <Item, Result>(items: Iterable<Item>, change: (item: Item) => Result) =>
  inSlices(mapSliced(items, change));
