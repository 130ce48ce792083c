/** /metrics, /healthz and /readyz. */
import type { IncomingMessage, ServerResponse } from 'node:http';
import { messageOf, UsageError } from '../base/errors.js';
import { listen, sendText, type Listener } from './http.js';
import { METRICS_CONTENT_TYPE, type Metrics } from './metrics.js';

export interface Probes {
  metrics: Metrics;
  /** Each gives what is wrong, or undefined. */
  whyUnhealthy(): string | undefined;
  whyUnready(): string | undefined;
}

export interface TcpAddress {
  /** Undefined for every interface. */
  host: string | undefined;
  port: number;
}

/** Gives false, having sent nothing, for a request that is for none of the three. */
export async function answerProbe(
  probes: Probes,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<boolean> {
  if (request.method !== 'GET' && request.method !== 'HEAD') return false;
  const path = request.url?.split('?')[0];
  if (path === '/metrics') {
    sendText(response, 200, await probes.metrics.render(), METRICS_CONTENT_TYPE);
    return true;
  }
  if (path !== '/healthz' && path !== '/readyz') return false;
  const problem = probes.whyUnhealthy() ?? (path === '/readyz' ? probes.whyUnready() : undefined);
  sendText(response, problem ? 503 : 200, `${problem ?? 'ok'}\n`);
  return true;
}

/** Reads `127.0.0.1:9810`, `[::1]:9810`, or `:9810` for every interface. */
export function parseTcpAddress(text: string): TcpAddress {
  const [, bracketed, plain, port] = /^(?:\[([^\]]+)\]|([^:]*)):(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    const message = `"${text}" is not an address such as 127.0.0.1:9810, or :9810 for every interface`;
    throw new UsageError(message);
  }
  return { host: bracketed ?? (plain || undefined), port: Number(port) };
}

/** Serves the three endpoints and nothing else. */
export async function serveProbes(address: TcpAddress, probes: Probes): Promise<Listener> {
  try {
    return await listen(address, async (request, response) => {
      if (await answerProbe(probes, request, response)) return;
      sendText(response, 404, 'only /metrics, /healthz and /readyz are served here\n');
    });
  } catch (cause) {
    throw new Error(`metrics can't be served: ${messageOf(cause)}`, { cause });
  }
}
