const FINAL_FLUSH_MS = 1000;

// Importing node:fs would load its streams and promises too, which slows down each `check`.
const { writeSync } = process.getBuiltinModule('node:fs');

export const codeOf = (error: unknown): unknown => (error as { code?: unknown } | undefined)?.code;

/** Writes all of the text before it returns. Gives false if the reader has gone, as `head` does. */
export function write(descriptor: 1 | 2, text: string): boolean {
  const bytes = Buffer.from(text);
  const startedAt = Date.now();
  for (let offset = 0; offset < bytes.length;) {
    try {
      offset += writeSync(descriptor, bytes, offset);
    } catch (error) {
      if (codeOf(error) === 'EPIPE') return false;
      if (codeOf(error) !== 'EAGAIN') {
        if (descriptor === 2) return false;
        throw error;
      }
      // Another process has made the pipe non-blocking. Only standard error gives up waiting.
      if (descriptor === 2 && Date.now() - startedAt > FINAL_FLUSH_MS) return false;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    }
  }
  return true;
}
