import type { Document } from 'yaml';
import { atOnce } from '../../../../base/slices.js';
import { Collector, type Manifest, type Origin } from '../collector.js';
import { ManifestError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { readJsonDocuments, sampleOfBrokenJson, type TextDocument } from './json-documents.js';
import { decodeText, lineAt } from './text-encoding.js';
import { offsetOf, parseTrees, YamlFault } from './yaml-syntax.js';
import { ValueReader } from './yaml-values.js';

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
      atOnce(collector.addDocument(document.value, originOf(fileName, text, document)));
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
  refuseBrokenJson(text);
  const reader = new ValueReader();
  for (const tree of parseTrees(text)) {
    // From the start of the line, so that the slice keeps its indentation.
    const start = text.lastIndexOf('\n', tree.range[0]) + 1;
    const current: { tree?: Document.Parsed } = { tree };
    yield { value: reader.read(tree), offsetOf: yamlLocator(text, start, tree.range[2], current) };
    delete current.tree;
  }
}

/** Syntax trees are large, so one that is no longer `current` is parsed again if it is wanted. */
function yamlLocator(
  text: string,
  start: number,
  end: number,
  current: { tree?: Document.Parsed },
): TextDocument['offsetOf'] {
  let cached: WeakRef<Document.Parsed> | undefined;
  return (path) => {
    if (current.tree) return offsetOf(current.tree, path);
    const tree = cached?.deref() ?? firstTree(text.slice(start, end));
    cached = tree && new WeakRef(tree);
    return tree && start + offsetOf(tree, path);
  };
}

function originOf(file: string, text: string, { offsetOf: locate }: TextDocument): Origin {
  return {
    file,
    lineOf(path) {
      const offset = locate(path);
      return offset === undefined ? undefined : lineAt(text, offset);
    },
  };
}

/** Broken JSON may be valid YAML. Parsing an excerpt finds a typo without parsing a large List. */
function refuseBrokenJson(text: string): void {
  const sample = sampleOfBrokenJson(text);
  if (!sample) return;
  try {
    for (const tree of parseTrees(sample.text)) new ValueReader().read(tree);
  } catch (error) {
    if (!(error instanceof YamlFault)) throw error;
    if (error.offset < sample.from || error.offset > sample.to) return;
    throw new YamlFault(error.offset + sample.shift, error.message);
  }
}

/** Undefined for a document that can't be read apart from its file. */
function firstTree(text: string): Document.Parsed | undefined {
  try {
    const [tree] = parseTrees(text);
    return tree;
  } catch (error) {
    if (error instanceof YamlFault) return undefined;
    throw error;
  }
}
