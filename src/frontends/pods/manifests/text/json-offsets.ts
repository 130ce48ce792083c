// Where a field is in JSON text, for reports. A syntax tree would take a hundred times longer.
import { LIMITS } from '../limits.js';
import type { Path } from '../schema/fields.js';

interface Child {
  readonly key: string | number;
  /** Of its key, if it has one. */
  readonly start: number;
  readonly valueStart: number;
}

const STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/y;
const SPACE = /[ \n\t]*/y;

function after(pattern: RegExp, text: string, at: number): number {
  pattern.lastIndex = at;
  return pattern.test(text) ? pattern.lastIndex : text.length;
}

export const afterSpace = (text: string, at: number): number => after(SPACE, text, at);

/** The comma or bracket that follows a value, or the end of the text if none does in time. */
export function endOfValue(text: string, start: number): number {
  let depth = 0;
  let quoted = false;
  for (let at = start; at < text.length && depth <= LIMITS.nesting; at++) {
    const char = text[at];
    if (quoted) {
      if (char === '\\') at++;
      else if (char === '"') quoted = false;
    } else if (char === '"') quoted = true;
    else if (char === '{' || char === '[') depth++;
    else if (char === '}' || char === ']' ? depth-- === 0 : char === ',' && depth === 0) return at;
  }
  return text.length;
}

function* childrenOf(text: string, container: number): Generator<Child, undefined> {
  const isArray = text[container] === '[';
  if (!isArray && text[container] !== '{') return;
  for (let at = container, index = 0; index === 0 || text[at] === ','; index++) {
    const start = afterSpace(text, at + 1);
    if (text[start] === '}' || text[start] === ']') return;
    const keyEnd = isArray ? start : after(STRING, text, start);
    const key = isArray ? index : String(JSON.parse(text.slice(start, keyEnd)));
    const valueStart = isArray ? start : afterSpace(text, text.indexOf(':', keyEnd) + 1);
    yield { key, start, valueStart };
    at = endOfValue(text, valueStart);
  }
}

/** Finds fields in one valid document. Each container is read once, and only as far as needed. */
export function jsonLocator(text: string, documentStart: number): (path: Path) => number {
  const containers = new Map<number, { seen: Child[]; rest: Iterator<Child, undefined> }>();

  function childAt(container: number, key: PropertyKey): Child | undefined {
    const read = containers.get(container) ?? { seen: [], rest: childrenOf(text, container) };
    containers.set(container, read);
    let child = read.seen.find((each) => each.key === key);
    while (!child) {
      const { value } = read.rest.next();
      if (!value) break;
      read.seen.push(value);
      if (value.key === key) child = value;
    }
    return child;
  }

  return (path) => {
    let found = { start: documentStart, valueStart: documentStart };
    for (const key of path) {
      const child = childAt(found.valueStart, key);
      if (!child) break;
      found = child;
    }
    return found.start;
  };
}
