import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { ListenOptions } from 'node:net';
import { messageOf } from '../base/errors.js';

export type Handler = (request: IncomingMessage, response: ServerResponse) => Promise<void>;

export interface Listener {
  /** For TCP, with the port that was chosen. */
  address: string;
  /** Ends every connection too. */
  close(): void;
}

const MAX_CONNECTIONS = 4096;
/** A peer that neither sends nor reads for this long is dropped, unless its handler says otherwise. */
const IDLE_MS = 60_000;

export function sendText(
  response: ServerResponse,
  status: number,
  text: string | readonly Buffer[],
  type = 'text/plain; charset=utf-8',
): void {
  const parts = typeof text === 'string' ? [Buffer.from(text)] : text;
  const length = parts.reduce((total, part) => total + part.length, 0);
  response.writeHead(status, { 'content-type': type, 'content-length': length });
  for (const part of parts.slice(0, -1)) response.write(part);
  response.end(parts.at(-1));
}

/**
 * For an answer that may take for ever. A client that has gone looks like one that has only
 * finished sending, until a write fails. On a Unix socket an empty write is enough.
 */
export function waitWhileConnected({ socket }: IncomingMessage, response: ServerResponse): void {
  const probe = (): void => void socket.write('');
  if (socket.readableEnded) probe();
  socket.on('end', probe);
  response.on('timeout', probe).once('close', () => socket.off('end', probe));
}

/** A Unix socket is bound before this returns its promise, so the caller's umask applies. */
export async function listen(options: ListenOptions, handle: Handler): Promise<Listener> {
  const server = createServer((request, response) => {
    handle(request, response).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else sendText(response, 500, `${messageOf(error)}\n`);
    });
  });
  server.timeout = IDLE_MS;
  // Otherwise Node ends a connection as soon as the client has finished sending.
  Object.assign(server, { httpAllowHalfOpen: true });
  server.maxConnections = MAX_CONNECTIONS;
  // The handler stays, so that a failed accept, as with no descriptor left, is not fatal.
  await new Promise<void>((resolve, reject) => server.on('error', reject).listen(options, resolve));

  const bound = server.address() ?? '';
  return {
    address:
      typeof bound === 'string'
        ? bound
        : `${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
