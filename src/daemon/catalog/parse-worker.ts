import { serialize } from 'node:v8';
import { parentPort, workerData } from 'node:worker_threads';
import { batchesOf } from '../../base/collections.js';
import { ManifestError } from '../../frontends/pods/manifests/errors.js';
import { parseManifest } from '../../frontends/pods/manifests/text/manifest-text.js';
import type { WorkerAnswer } from './parse.js';

/** The main thread decodes a whole message in one go, but can pause between these batches. */
const DOCUMENTS_PER_BATCH = 25;

// The YAML parser reads process.env for every token, and a plain copy is far faster to read.
process.env = { ...process.env };

function answer({ bytes, name }: { bytes: Uint8Array; name: string }): WorkerAnswer {
  try {
    const { documents, skipped } = parseManifest(bytes, name);
    return { batches: Array.from(batchesOf(documents, DOCUMENTS_PER_BATCH), serialize), skipped };
  } catch (error) {
    if (error instanceof ManifestError) return { problems: error.problems };
    throw error;
  }
}

parentPort?.postMessage(answer(workerData as { bytes: Uint8Array; name: string }));
