// Syntax trees to JSON values, by the rules of kubectl's YAML 1.1 reader.
import { isUtf8 } from 'node:buffer';
import {
  type Document,
  isAlias,
  isMap,
  isScalar,
  type ParsedNode,
  Scalar,
  type YAMLMap,
} from 'yaml';
import { LIMITS } from '../limits.js';
import { isMapping } from '../schema/fields.js';
import { YamlFault } from './yaml-syntax.js';

const WORDS = new Map<string, boolean | null>([
  ...'y Y yes Yes YES true True TRUE on On ON'.split(' ').map((word) => [word, true] as const),
  ...'n N no No NO false False FALSE off Off OFF'.split(' ').map((word) => [word, false] as const),
  ...['', '~', 'null', 'Null', 'NULL'].map((word) => [word, null] as const),
]);
const CORE_TAG = 'tag:yaml.org,2002:';

/** Unlike the YAML 1.1 specification, kubectl has `0o400`, and leaves dates and `12:30` as text. */
function readPlain(text: string): unknown {
  const word = WORDS.get(text);
  if (word !== undefined) return word;
  if (!/^[-+.\d]/.test(text)) return text;

  const digits = text.replaceAll('_', '').replace(/^[-+]/, '');
  let magnitude = NaN;
  if (/^0[0-7]+$/.test(digits)) magnitude = parseInt(digits, 8);
  else if (/^[.\d]/.test(digits)) magnitude = Number(digits);
  if (!Number.isFinite(magnitude)) return text;
  return text.startsWith('-') ? 0 - magnitude : magnitude;
}

function readScalar(node: Scalar.Parsed): unknown {
  const text = node.source;
  if (node.tag === undefined) return node.type === Scalar.PLAIN ? readPlain(text) : text;
  switch (node.tag.replace(CORE_TAG, '')) {
    case 'str':
    case 'timestamp':
      return text;
    case 'bool':
    case 'float':
    case 'int':
    case 'null':
      return readPlain(text);
    case 'binary': {
      const bytes = Buffer.from(text, 'base64');
      if (isUtf8(bytes)) return bytes.toString();
      throw new YamlFault(node.range[0], 'a !!binary value is not text. Leave out the tag');
    }
    default:
      // Otherwise `password: !abc` would be read as an empty value.
      throw new YamlFault(node.range[0], 'a value starts with "!": put the value in quotes');
  }
}

function define(target: object, key: string, value: unknown): void {
  // Assigning to `__proto__` would set the prototype.
  Object.defineProperty(target, key, {
    value,
    enumerable: true,
    writable: true,
    configurable: true,
  });
}

/** Reads the documents of one file, which share an allowance for what their aliases expand to. */
export class ValueReader {
  readonly #anchors = new Map<string, unknown>();
  #aliasedValues = 0;
  #aliasedCharacters = 0;

  read(tree: Document.Parsed): unknown {
    this.#anchors.clear();
    return this.#value(tree.contents, 0);
  }

  #value(node: ParsedNode | null, depth: number): unknown {
    if (node === null) return null;
    if (isAlias(node)) {
      // An anchor is known only once its value is complete, so no alias can form a cycle.
      const target = this.#anchors.get(node.source);
      if (target === undefined) {
        const cause = 'an alias names no earlier anchor. If the value starts with "*", quote it';
        throw new YamlFault(node.range[0], cause);
      }
      this.#charge(target, depth, node.range[0]);
      return target;
    }
    let value: unknown;
    if (isScalar(node)) value = readScalar(node);
    else if (isMap(node)) value = this.#mapping(node, depth + 1);
    else value = node.items.map((item) => this.#value(item, depth + 1));
    if (node.anchor) this.#anchors.set(node.anchor, value);
    return value;
  }

  #mapping(node: YAMLMap.Parsed, depth: number): object {
    const result = {};
    const written = new Set<string>();
    for (const pair of node.items) {
      const offset = pair.key.range[0];
      const read = this.#value(pair.key, depth);
      const key = isScalar(pair.key) ? pair.key.source : read;
      if (typeof key !== 'string') {
        throw new YamlFault(offset, 'a key must be text. Is this a template with {{ }} left in?');
      }
      const value = this.#value(pair.value, depth);
      if (key === '<<' && isScalar(pair.key) && pair.key.type === Scalar.PLAIN) {
        const sources: unknown[] = Array.isArray(value) ? value : [value];
        // In kubectl, unlike the specification, a merge also overrides the keys written above it.
        for (const source of sources.toReversed()) {
          if (!isMapping(source)) throw new YamlFault(offset, '"<<" can only merge mappings');
          for (const [name, merged] of Object.entries(source)) define(result, name, merged);
        }
      } else if (written.has(key)) {
        const hint = depth === 1 ? '. Is "---" missing between two objects?' : '';
        throw new YamlFault(offset, `this key appears twice in one mapping${hint}`);
      } else {
        written.add(key);
        define(result, key, value);
      }
    }
    return result;
  }

  /** Counts an alias against the limits. It is shared here, but validation and JSON expand it. */
  #charge(value: unknown, depth: number, offset: number): void {
    if (typeof value === 'string') this.#aliasedCharacters += value.length;
    if (
      ++this.#aliasedValues > LIMITS.aliasedValues ||
      this.#aliasedCharacters > LIMITS.fileBytes
    ) {
      const limit = `${LIMITS.aliasedValues} values or ${LIMITS.fileBytes} characters`;
      throw new YamlFault(offset, `aliases expand to more than ${limit}`);
    }
    if (typeof value !== 'object' || value === null) return;
    if (depth >= LIMITS.nesting) {
      throw new YamlFault(offset, `is nested more than ${LIMITS.nesting} deep`);
    }
    for (const [key, child] of Object.entries(value)) {
      this.#aliasedCharacters += key.length;
      this.#charge(child, depth + 1, offset);
    }
  }
}
