import { inSlices, mapSliced } from '../base/slices.js';

/** `map` for thousands of items, with turns for the event loop meanwhile. It leaves out undefined. */
export const mapInSlices = <Item, Result>(items: Iterable<Item>, change: (item: Item) => Result) =>
  inSlices(mapSliced(items, change));

export function* batchesOf<Item>(items: readonly Item[], size: number): Generator<Item[], void> {
  for (let first = 0; first < items.length; first += size) yield items.slice(first, first + size);
}
