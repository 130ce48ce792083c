import { LIMITS } from '../limits.js';
import type { Path } from '../schema/fields.js';
import { afterSpace, endOfValue, jsonLocator } from './json-offsets.js';

export interface TextDocument {
  readonly value: unknown;
  /** Where in the file's text the field at `path` is written, or else its nearest parent. */
  readonly offsetOf: (path: Path) => number | undefined;
}

/**
 * Reads one or more JSON objects or arrays in a row, as `jq` prints them, far faster than a YAML
 * parser can. Returns undefined for anything else, which the YAML parser then reads or explains.
 */
export function readJsonDocuments(text: string): TextDocument[] | undefined {
  const documents: TextDocument[] = [];
  let depth = 0;
  let start = 0;
  let keys = 0;
  let quoted = false;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (quoted) {
      if (char === '\\') at++;
      else if (char === '"') quoted = false;
    } else if (char === '{' || char === '[') {
      if (depth === 0) [start, keys] = [at, 0];
      if (++depth > LIMITS.nesting) return undefined;
    } else if (depth === 0) {
      if (char !== ' ' && char !== '\n' && char !== '\t') return undefined;
    } else if (char === '"') {
      quoted = true;
    } else if (char === ':') {
      keys++;
    } else if ((char === '}' || char === ']') && --depth === 0) {
      const value = parseOrUndefined(text.slice(start, at + 1));
      // JSON.parse silently keeps the last of two equal keys.
      if (value === undefined || countKeys(value) !== keys) return undefined;
      documents.push({ value, offsetOf: jsonLocator(text, start) });
    }
  }
  return depth === 0 ? documents : undefined;
}

/** Enough to hold an object, and little enough to parse at once. */
const SAMPLE_LENGTH = 2 ** 16;

/** An excerpt to parse. A fault between `from` and `to` is the file's, at that offset + `shift`. */
interface Sample {
  readonly text: string;
  readonly from: number;
  readonly to: number;
  readonly shift: number;
}

/** For a large array or List that is not valid JSON: an excerpt from its last valid item on. */
export function sampleOfBrokenJson(text: string): Sample | undefined {
  const head = /^\s*(?:\{[^[#']*"items"\s*:\s*)?\[\s*/.exec(text.slice(0, SAMPLE_LENGTH))?.[0];
  if (head === undefined || text.length <= SAMPLE_LENGTH) return undefined;
  let lastValid = head.length;
  for (let start = lastValid; ;) {
    const end = endOfValue(text, start);
    const item = text.slice(start, end);
    if (readJsonDocuments(item)?.length !== 1) {
      if (parseOrUndefined(item) === undefined) break;
      // It may have a key twice.
      return { text: `[${item}]`, from: 0, to: Infinity, shift: start - 1 };
    }
    lastValid = start;
    if (text[end] !== ',') break;
    start = afterSpace(text, end + 1);
  }
  const cut = lastValid + SAMPLE_LENGTH;
  return {
    text: head + text.slice(lastValid, cut),
    from: head.length,
    // A cut makes faults of its own, at the end.
    to: cut < text.length ? head.length + SAMPLE_LENGTH / 2 : Infinity,
    shift: lastValid - head.length,
  };
}

function parseOrUndefined(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

function countKeys(value: unknown): number {
  if (typeof value !== 'object' || value === null) return 0;
  const children: unknown[] = Object.values(value);
  let count = Array.isArray(value) ? 0 : children.length;
  for (const child of children) count += countKeys(child);
  return count;
}
