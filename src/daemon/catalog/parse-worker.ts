import { serialize } from 'node:v8';
import { parentPort, workerData } from 'node:worker_threads';
import { ManifestError } from '../../frontends/pods/manifests/errors.js';
import { parseManifest } from '../../frontends/pods/manifests/text/manifest-text.js';
import { batchesOf } from '../each.js';
import type { WorkerAnswer } from './parse.js';

/** A message is unpacked in one go, and these one at a time. */
const DOCUMENTS_PER_BATCH = 25;

// The YAML parser reads a variable for every token, which a plain object makes far cheaper.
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
