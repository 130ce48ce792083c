import type { IncomingMessage } from 'node:http';
import { ApiError, MAX_BODY_BYTES } from './protocol.js';

/** For all requests together. */
const BUDGET_BYTES = 4 * MAX_BODY_BYTES;
let heldBytes = 0;

const tooLarge = (): ApiError =>
  new ApiError(413, 'TooLarge', `the request is over the limit of ${MAX_BODY_BYTES / 2 ** 20} MiB`);

/** Reads a body, which counts against the budget until `use` has ended. */
export async function withBody<Result>(
  request: IncomingMessage,
  use: (body: Buffer) => Promise<Result>,
): Promise<Result> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    if (Number(request.headers['content-length']) > MAX_BODY_BYTES) throw tooLarge();
    // Leaving the loop must not close the connection, which still has to carry the refusal.
    const body: AsyncIterable<Buffer> = request.iterator({ destroyOnReturn: false });
    for await (const chunk of body) {
      chunks.push(chunk);
      size += chunk.length;
      heldBytes += chunk.length;
      if (size > MAX_BODY_BYTES) throw tooLarge();
      if (heldBytes > BUDGET_BYTES)
        throw new ApiError(503, 'Busy', 'too many large requests at once. Try again');
    }
    return await use(Buffer.concat(chunks.splice(0)));
  } finally {
    heldBytes -= size;
    request.resume();
  }
}
