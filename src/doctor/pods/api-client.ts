/**
 * Requests to the API server. The Kubernetes client supplies the address and the credentials. The
 * requests are our own, because its calls have no deadline and its watch drops errors.
 */
import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { createInterface } from 'node:readline';
import { text as readStream } from 'node:stream/consumers';
import { aborted } from 'node:util';
import type { KubeConfig } from '@kubernetes/client-node';
import { messageOf, unlessItThrows, UsageError } from '../../base/errors.js';
import type { Credentials } from '../defaults.js';
import { textAt } from '../json.js';

export class ApiServerError extends Error {
  override readonly name = 'ApiServerError';
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

async function loadClient(): Promise<typeof import('@kubernetes/client-node')> {
  try {
    return await import('@kubernetes/client-node');
  } catch (error) {
    if (textAt(error, 'code') !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new UsageError(
      'asking the API server needs a package that is not installed. Run ' +
        '`npm install @kubernetes/client-node@1.4` where mountwarden is installed, or use ' +
        '`kubectl get pods -A -o json` with --pods',
    );
  }
}

function reasonIn(body: string): string {
  try {
    return textAt(JSON.parse(body), 'message') ?? '';
  } catch {
    return body.trim().slice(0, 200);
  }
}

export class ApiClient {
  readonly server: string;
  readonly #config: KubeConfig;
  readonly #timeoutMs: number;

  private constructor(config: KubeConfig, server: string, timeoutMs: number) {
    this.#config = config;
    this.server = server.replace(/\/$/, '');
    this.#timeoutMs = timeoutMs;
  }

  static async open(
    credentials: Exclude<Credentials, { kind: 'none' }>,
    timeoutMs: number,
  ): Promise<ApiClient> {
    const config = new (await loadClient()).KubeConfig();
    const subject = credentials.kind === 'kubeconfig' ? credentials.path : 'the service account';
    try {
      if (credentials.kind === 'kubeconfig') config.loadFromFile(credentials.path);
      else config.loadFromCluster();
    } catch (error) {
      // The YAML parser goes on to quote the file, which holds keys.
      throw new UsageError(`${subject} can't be used: ${messageOf(error).split('\n')[0]}`);
    }
    const server = config.getCurrentCluster()?.server;
    if (!server) throw new UsageError(`${subject} has no current context with a server`);
    return new ApiClient(config, server, timeoutMs);
  }

  get certificateSubject(): string | undefined {
    const { certData, certFile } = this.#config.getCurrentUser() ?? {};
    // If it can't be read, the first request will say why.
    return unlessItThrows(() => {
      const pem = certData ? Buffer.from(certData, 'base64') : certFile && readFileSync(certFile);
      return pem ? new X509Certificate(pem).subject : undefined;
    });
  }

  async request(path: string, body?: object): Promise<unknown> {
    const signal = AbortSignal.timeout(this.#timeoutMs);
    try {
      return JSON.parse(await readStream(await this.#send(path, signal, body)));
    } catch (error) {
      throw signal.aborted ? new Error(`no answer in ${this.#timeoutMs / 1000} s`) : error;
    }
  }

  /** The objects of a watch, one at a time, until the server ends it. */
  async *stream(path: string, signal: AbortSignal): AsyncGenerator {
    const response = await this.#send(path, signal);
    try {
      for await (const line of createInterface({ input: response, signal })) {
        if (line !== '') yield JSON.parse(line);
      }
    } finally {
      response.destroy();
    }
  }

  async #send(path: string, signal: AbortSignal, body?: object): Promise<http.IncomingMessage> {
    const options: https.RequestOptions = {
      method: body ? 'POST' : 'GET',
      headers: {
        Accept: 'application/json',
        'User-Agent': 'mountwarden',
        ...(body && { 'Content-Type': 'application/json' }),
      },
    };
    // Each time, since certificates and tokens are rotated on disk.
    // A kubeconfig may name a program to run for them, and that has no deadline.
    await Promise.race([this.#config.applyToHTTPSOptions(options), aborted(signal, options)]);
    signal.throwIfAborted();
    const transport = this.server.startsWith('http:') ? http : https;
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      transport
        .request(this.server + path, { ...options, signal }, resolve)
        .on('error', reject)
        .on('socket', (socket) => socket.setKeepAlive(true, 30_000))
        .end(body && JSON.stringify(body));
    });
    const status = response.statusCode ?? 0;
    if (status >= 200 && status < 300) return response;
    throw new ApiServerError(
      status,
      `HTTP ${status} ${reasonIn(await readStream(response))}`.trim(),
    );
  }
}
