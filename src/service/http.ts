import {
  createServer as createHttpServer,
  type IncomingMessage,
  type ServerResponse,
} from 'node:http';
import { createServer, type ListenOptions, type Socket } from 'node:net';
import { messageOf } from '../mount/errors.js';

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
  text: string,
  type = 'text/plain; charset=utf-8',
): void {
  response.writeHead(status, { 'content-type': type, 'content-length': Buffer.byteLength(text) });
  response.end(text);
}

/** A Unix socket is bound before this returns its promise, so the caller's umask applies. */
export async function listen(options: ListenOptions, handle: Handler): Promise<Listener> {
  const http = createHttpServer((request, response) => {
    handle(request, response).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else sendText(response, 500, `${messageOf(error)}\n`);
    });
  });
  http.timeout = IDLE_MS;

  // An HTTP server that listens by itself wakes every 30 s to look for slow requests.
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket.once('close', () => sockets.delete(socket)));
    http.emit('connection', socket);
  });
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
      for (const socket of sockets) socket.destroy();
    },
  };
}
