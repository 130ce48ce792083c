import type { Document } from 'yaml';
import { Collector, type Manifest, type Origin } from './collector.js';
import { ManifestError } from './errors.js';
import { readJsonDocuments, type TextDocument } from './json-documents.js';
import { LIMITS } from './limits.js';
import { decodeText, lineAt } from './text-encoding.js';
import { offsetOf, parseTrees, YamlFault } from './yaml-syntax.js';
import { ValueReader } from './yaml-values.js';

export type { Manifest };

/** Reads and validates one file's YAML or JSON. Any problem throws a `ManifestError`. */
export function parseManifest(bytes: Uint8Array, fileName: string): Manifest {
  checkFileSize(bytes.length, fileName);
  const text = decodeText(bytes, fileName);
  const collector = new Collector();
  let empty = true;
  try {
    for (const document of readJsonDocuments(text) ?? readYamlDocuments(text)) {
      if (document.value === null) continue;
      empty = false;
      collector.addDocument(document.value, originOf(fileName, text, document));
    }
    if (empty) {
      const cause =
        'has no objects. Did the command that wrote it fail? For no pods, write "{kind: List, items: []}"';
      collector.addProblem({ file: fileName, cause });
    }
  } catch (error) {
    if (!(error instanceof YamlFault)) throw error;
    const line = lineAt(text, Math.min(error.offset, text.length - 1));
    collector.addProblem({ file: fileName, line, cause: error.message });
  }
  return collector.finish();
}

export function checkFileSize(size: number, file: string): void {
  if (size <= LIMITS.fileBytes) return;
  const cause = `is larger than the limit of ${LIMITS.fileBytes / 2 ** 20} MiB for one file`;
  throw new ManifestError([{ file, cause }]);
}

function* readYamlDocuments(text: string): Generator<TextDocument> {
  const reader = new ValueReader();
  for (const tree of parseTrees(text)) {
    // From the start of the line, so that the slice keeps its indentation.
    const start = text.lastIndexOf('\n', tree.range[0]) + 1;
    yield { value: reader.read(tree), start, end: tree.range[2] };
  }
}

/** Syntax trees are large and lines are rarely wanted, so the document is parsed again for them. */
function originOf(file: string, text: string, { start, end }: TextDocument): Origin {
  let cached: WeakRef<Document.Parsed> | undefined;
  let unreadable = false;
  return {
    file,
    lineOf(path) {
      const tree = unreadable ? undefined : (cached?.deref() ?? firstTree(text.slice(start, end)));
      unreadable = !tree;
      if (!tree) return undefined;
      cached = new WeakRef(tree);
      return lineAt(text, start + offsetOf(tree, path));
    },
  };
}

/** Undefined for JSON that is past the YAML parser's limits. */
function firstTree(text: string): Document.Parsed | undefined {
  try {
    const [tree] = parseTrees(text);
    return tree;
  } catch (error) {
    if (error instanceof YamlFault) return undefined;
    throw error;
  }
}
