import { parentPort, workerData } from 'node:worker_threads';
import { ManifestError } from '../spec/errors.js';
import { parseManifest } from '../spec/manifest-text.js';
import type { WorkerAnswer } from './parse.js';

// The YAML parser reads a variable for every token, which a plain object makes far cheaper.
process.env = { ...process.env };

function answer({ bytes, name }: { bytes: Uint8Array; name: string }): WorkerAnswer {
  try {
    const { documents, skipped } = parseManifest(bytes, name);
    return { documents, skipped };
  } catch (error) {
    if (error instanceof ManifestError) return { problems: error.problems };
    throw error;
  }
}

parentPort?.postMessage(answer(workerData as { bytes: Uint8Array; name: string }));
