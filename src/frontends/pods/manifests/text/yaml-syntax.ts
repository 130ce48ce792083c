// Text to syntax trees. The library's messages quote the source, so only its error codes are used.
import {
  Composer,
  CST,
  type Document,
  type ErrorCode,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  Parser,
} from 'yaml';
import { LIMITS } from '../limits.js';
import type { Path } from '../schema/fields.js';

export class YamlFault extends Error {
  readonly offset: number;

  constructor(offset: number, cause: string) {
    super(cause);
    this.offset = offset;
  }
}

const QUOTE_IT = 'put the value in quotes';
const OUT_OF_PLACE = 'something is out of place: check brackets, quotes and indentation';
const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'a backslash escape is invalid. Single quotes keep backslashes as they are',
  BAD_INDENT: 'the indentation is wrong, or a bracket is not closed',
  BAD_SCALAR_START: `a value starts with a reserved character: ${QUOTE_IT}`,
  BLOCK_AS_IMPLICIT_KEY: `the indentation is wrong, or a value has ": " in it (${QUOTE_IT})`,
  BLOCK_IN_FLOW: 'an indented block is inside brackets, or a comma is missing',
  MISSING_CHAR: 'a quote, bracket, comma, colon or dash is missing, or the indentation is wrong',
  MULTILINE_IMPLICIT_KEY: 'a key has no colon, or the indentation is wrong',
  TAB_AS_INDENT: 'a tab is used for indentation. Use spaces',
  TAG_RESOLVE_FAILED: `a value starts with "!": ${QUOTE_IT}`,
  UNEXPECTED_TOKEN: OUT_OF_PLACE,
};

// What pasting leaves behind. The parser trips over these far from where they are.
const PASTE_MARKS: readonly (readonly [RegExp, string])[] = [
  [/^```/m, 'remove the Markdown code fence'],
  [/^\/\//m, 'a comment starts with "#", not "//"'],
  [/^ *(?:-|[\w"]+:)?\u00A0/m, 'a non-breaking space stands where a plain space is needed'],
];

function syntaxFault(text: string, offset: number, cause: string): YamlFault {
  for (const [mark, advice] of PASTE_MARKS) {
    const found = text.search(mark);
    if (found >= 0) return new YamlFault(found, `invalid YAML or JSON: ${advice}`);
  }
  return new YamlFault(offset, `invalid YAML or JSON: ${cause}`);
}

// Scalars stay text, for yaml-values.ts to read as kubectl does. That also finds duplicate keys,
// which the library does in quadratic time.
const OPTIONS = {
  schema: 'failsafe',
  resolveKnownTags: false,
  merge: false,
  uniqueKeys: false,
} as const;

type ErrorSource = number | readonly [number, ...number[]] | { readonly offset: number };

/** Yields one document at a time, so that only one tree is in memory. Throws `YamlFault`. */
export function* parseTrees(text: string): Generator<Document.Parsed> {
  let fault: YamlFault | undefined;
  const refuse = (offset: number, code: ErrorCode): never => {
    const cause = CAUSES[code] ?? code.toLowerCase().replaceAll('_', ' ');
    // The composer catches what is thrown, and reports it as another error.
    throw (fault ??= syntaxFault(text, offset, cause));
  };
  // The composer's own handler would make an Error, with its stack, of each fault in a document.
  const onError = (at: ErrorSource, code: ErrorCode, _text: string, isWarning?: boolean): void => {
    if (!isWarning) refuse(typeof at === 'number' ? at : 'offset' in at ? at.offset : at[0], code);
  };
  const composer = new Composer(OPTIONS);
  Object.assign(composer, { onError });
  for (const tree of composer.compose(limitedTokens(text))) {
    const [error] = tree.errors;
    if (error) refuse(error.pos[0], error.code);
    yield tree;
  }
}

const LARGE_DOCUMENT_TOKENS = 50_000;

/** Before a large tree is built. The lexer alone keeps nothing, and is several times faster. */
function refuseTooManyTokens(text: string): void {
  let count = 0;
  let offset = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if ((lexeme === '---' || lexeme === '...') && text[offset - 1] === '\n') count = 0;
    // These are markers, and stand for no text.
    if (lexeme !== CST.SCALAR && lexeme !== CST.DOCUMENT && lexeme !== CST.FLOW_END) {
      offset += lexeme.length;
    }
    if (++count > LIMITS.documentTokens) {
      const cause = `one YAML document has over ${LIMITS.documentTokens} tokens. Split it, or use JSON`;
      throw new YamlFault(offset, cause);
    }
  }
}

function* limitedTokens(text: string): Generator<CST.Token> {
  const parser = new Parser();
  let count = 0;
  let isCounted = false;
  for (const lexeme of new Lexer().lex(text)) {
    for (const token of parser.next(lexeme)) {
      if (token.type === 'document') count = 0;
      // Each stray token becomes an Error with a stack, and the composer would gather them all.
      if (token.type === 'error') {
        throw syntaxFault(text, token.offset, OUT_OF_PLACE);
      }
      yield token;
    }
    // The stack also holds the document and the scalar being read.
    if (parser.stack.length > LIMITS.nesting + 2) {
      throw new YamlFault(parser.offset, `is nested more than ${LIMITS.nesting} deep`);
    }
    if (++count > LARGE_DOCUMENT_TOKENS && !isCounted) {
      refuseTooManyTokens(text);
      isCounted = true;
    }
  }
  yield* parser.end();
}

/** Where the field at `path` is written, or else its nearest parent that is. */
export function offsetOf(tree: Document.Parsed, path: Path): number {
  let node: unknown = tree.contents;
  let offset = tree.contents?.range[0] ?? 0;
  for (const step of path) {
    let start: unknown;
    if (isMap(node)) {
      const pair = node.items.find(({ key }) => isScalar(key) && key.value === step);
      start = pair?.key;
      node = pair?.value;
    } else if (isSeq(node) && typeof step === 'number') {
      start = node = node.items[step];
    }
    if (!isNode(start) || !start.range) break;
    offset = start.range[0];
  }
  return offset;
}
