import { LIMITS } from './limits.js';

/** A document's value, and the part of the file's text that it was read from. */
export interface TextDocument {
  readonly value: unknown;
  readonly start: number;
  readonly end: number;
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
      documents.push({ value, start, end: at + 1 });
    }
  }
  return depth === 0 ? documents : undefined;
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
