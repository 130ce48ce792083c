// As much of the Kubernetes API as doctor and guard use, on loopback.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { cleanUp } from '../support/index.js';
import { NODE, put } from './helpers.js';

export async function apiServer(t, { base, items }) {
  const watches = new Set();
  const api = {
    events: [],
    requests: [],
    watches,
    pageSize: Infinity,
    node: { metadata: { name: NODE } },
    /** Gives true when it has dealt with the request. */
    intercept: () => false,
    send(type, object) {
      for (const watch of watches) watch.write(`${JSON.stringify({ type, object })}\n`);
    },
    async stop() {
      server.close().closeAllConnections();
      await once(server, 'close');
    },
    restart: () => once(server.listen(port, '127.0.0.1'), 'listening'),
  };

  const server = createServer(async (request, response) => {
    const url = new URL(request.url, 'http://api');
    const reply = (status, body) => response.writeHead(status).end(JSON.stringify(body));
    api.requests.push(url);
    if (api.intercept(url, reply, response)) return;
    if (request.headers.authorization !== 'Bearer test-token') return reply(401, {});
    if (request.method === 'POST') {
      api.events.push(await json(request));
      return reply(201, {});
    }
    if (url.pathname === `/api/v1/nodes/${NODE}`) return reply(200, api.node);
    if (url.pathname !== '/api/v1/pods') return reply(404, { kind: 'Status' });
    if (url.searchParams.has('watch')) {
      response.writeHead(200).flushHeaders();
      return watches.add(response.on('close', () => watches.delete(response)));
    }
    const selector = url.searchParams.get('fieldSelector');
    const matching = items.filter(({ spec }) => selector === `spec.nodeName=${spec.nodeName}`);
    const from = Number(url.searchParams.get('continue'));
    const to = from + api.pageSize;
    const metadata = { resourceVersion: '1', ...(to < matching.length && { continue: `${to}` }) };
    return reply(200, { kind: 'PodList', metadata, items: matching.slice(from, to) });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  cleanUp(t, () => server.close().closeAllConnections());

  const cluster = { server: `http://127.0.0.1:${port}`, 'insecure-skip-tls-verify': true };
  api.kubeconfig = put(
    `${base}/kubeconfig`,
    JSON.stringify({
      'current-context': 'test',
      clusters: [{ name: 'test', cluster }],
      users: [{ name: 'test', user: { token: 'test-token' } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    }),
  );
  api.flags = ['--kubeconfig', api.kubeconfig, '--node', NODE];
  return api;
}
