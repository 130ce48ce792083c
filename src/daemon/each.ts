import { inSlices, type Sliced } from '../mount/slices.js';

function* mapping<Item, Result>(
  items: Iterable<Item>,
  change: (item: Item) => Result,
): Sliced<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    results.push(change(item));
    yield;
  }
  return results;
}

/** `map` for thousands of items, with turns for the event loop meanwhile. */
export const mapInSlices = <Item, Result>(items: Iterable<Item>, change: (item: Item) => Result) =>
  inSlices(mapping(items, change));

export function* batchesOf<Item>(items: readonly Item[], size: number): Generator<Item[], void> {
  for (let first = 0; first < items.length; first += size) yield items.slice(first, first + size);
}
