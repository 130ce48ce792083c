import type { Sliced } from '../base/slices.js';

const PART_LENGTH = 64 * 1024;

/** A long text as buffers, so that it is never copied or encoded in one go. */
export class TextParts {
  readonly #parts: Buffer[] = [];
  #rest = '';

  add(text: string): void {
    this.#rest += text;
    if (this.#rest.length < PART_LENGTH) return;
    this.#parts.push(Buffer.from(this.#rest));
    this.#rest = '';
  }

  finish(): Buffer[] {
    return [...this.#parts, Buffer.from(this.#rest)];
  }
}

const isList = (value: unknown): value is Iterable<unknown> =>
  typeof value === 'object' && value !== null && Symbol.iterator in value;

/** One line of JSON. A field that is iterable becomes an array, an item at a time. */
export function* encodeJson(body: object): Sliced<Buffer[]> {
  const text = new TextParts();
  const fields = Object.entries(body).filter(([, value]) => value !== undefined);
  text.add('{');
  for (const [index, [name, value]] of fields.entries()) {
    text.add(`${index > 0 ? ',' : ''}"${name}":`);
    if (!isList(value)) {
      text.add(JSON.stringify(value));
      continue;
    }
    let count = 0;
    text.add('[');
    for (const item of value) {
      text.add(`${count++ > 0 ? ',' : ''}${JSON.stringify(item)}`);
      yield;
    }
    text.add(']');
  }
  text.add('}\n');
  return text.finish();
}
