import { statSync } from 'node:fs';
import { request } from 'node:http';
import { Writable } from 'node:stream';
import t from 'tap';
import { EventLog } from '../../dist/daemon/event-log.js';
import { send, startDaemon } from '../support/cli.js';
import { scratch } from '../support/index.js';
import { pod, secret, volumes } from '../support/manager.js';

const daemon = await startDaemon(t, `${scratch(t)}/root`, ['--log-level', 'debug']);

t.test('applies YAML, and shows objects without their secrets', async (t) => {
  t.equal(statSync(daemon.socket).mode & 0o777, 0o600);
  const yaml =
    'kind: Secret\nmetadata: {name: tls}\nstringData: {key: hunter2}\n---\nkind: Service\n';
  t.match(await daemon.call('POST', '/v1/objects', yaml), {
    status: 200,
    body: { objects: [{ kind: 'Secret', name: 'tls', result: 'created' }], skipped: [/Service/] },
  });
  t.same((await daemon.call('GET', '/v1/objects/Secret/default/tls')).body, {
    owner: 'api',
    object: { kind: 'Secret', metadata: { name: 'tls', namespace: 'default' }, keys: ['key'] },
  });
  await daemon.apply(pod('web', [volumes.secret('tls')]));
  await daemon.ready('web');
  t.match((await daemon.call('GET', '/v1/objects/Pod/default/web')).body.object.spec.volumes, [
    { name: 'secret' },
  ]);
  const refused = await daemon.call('POST', '/v1/objects', {
    ...secret('tls'),
    data: { key: 'hunter2!' },
  });
  t.equal(refused.status, 400);
  t.notMatch(JSON.stringify([refused, await daemon.events(), daemon.stderr]), /hunter2/);
});

t.test('shows a label named env, and no variable', async (t) => {
  const containers = [{ name: 'main', env: [{ name: 'PASSWORD', value: 'hunter2' }] }];
  const metadata = { name: 'labelled', labels: { env: 'test' } };
  await daemon.apply({ kind: 'Pod', metadata, spec: { containers } });
  const { object } = (await daemon.call('GET', '/v1/objects/Pod/default/labelled')).body;
  t.same(object.metadata.labels, metadata.labels);
  t.notMatch(JSON.stringify(object), /hunter2/);
});

t.test('refuses bad requests by name', async (t) => {
  const cases = [
    ['POST', '/v1/objects', '', 400, 'InvalidManifest'],
    ['POST', '/v1/objects', `kind: Pod\n#${'x'.repeat(100_000)}`, 400, 'InvalidManifest'],
    ['POST', '/v1/objects?dryRun=true', pod('dry', []), 400, 'BadRequest'],
    ['POST', '/v1/delete', '{', 400, 'BadRequest'],
    ['DELETE', '/v1/objects/Pod/default/%2e%2e', undefined, 400, 'InvalidManifest'],
    ['PUT', '/v1/status', undefined, 405, 'MethodNotAllowed'],
    ['GET', '/v2/status', undefined, 404, 'NoSuchPath'],
    ['GET', '/v1/pods/default/dry', undefined, 404, 'NotFound'],
    ['GET', '/v1/pods/default/web/wait?until=running', undefined, 400, 'BadRequest'],
    ['GET', '/v1/pods/default/dry/wait?timeoutMs=1', undefined, 504, 'ETIMEDOUT'],
  ];
  for (const [method, path, body, status, code] of cases) {
    t.match(
      await daemon.call(method, path, body),
      { status, body: { error: { code } } },
      `${method} ${path}`,
    );
  }
});

t.test('stops keeping a body at the limit, though its size was not declared', async (t) => {
  const upload = request({ socketPath: daemon.socket, method: 'POST', path: '/v1/objects' });
  upload.write(Buffer.alloc(17 * 2 ** 20, ' '));
  const response = await new Promise((resolve) =>
    upload.on('response', resolve).on('error', () => undefined),
  );
  t.equal(response.statusCode, 413);
  upload.destroy();
  t.equal((await daemon.call('GET', '/healthz')).status, 200);
});

t.test('requests that race leave disk and manager agreeing', async (t) => {
  const versions = Array.from({ length: 10 }, (_, index) =>
    pod('raced', [volumes.disk(`v${index}`)]),
  );
  await Promise.all(
    versions.flatMap((each) => [daemon.remove('Pod', 'raced'), daemon.apply(each)]),
  );
  await daemon.apply(versions[3]);
  await daemon.until(
    ({ pods }) =>
      pods
        .find(({ name }) => name === 'raced')
        ?.volumes.map(({ name, phase }) => name + phase)
        .join() === 'v3ready',
  );
  t.match(await daemon.apply(versions[3]), { objects: [{ result: 'unchanged' }] });
});

t.test('a reader that has stopped holds nothing up, and is told what it missed', async (t) => {
  const stalled = await send(daemon.socket, 'GET', '/v1/events?follow=true');
  const many = Array.from({ length: 50 }, (_, index) => volumes.disk(`volume-${index}`));
  // Enough to fill the socket and both streams' buffers, which are larger from Node 22 on.
  for (let index = 0; index < 80; index++) await daemon.apply(pod(`many-${index}`, many));
  await daemon.until(({ pods }) => pods.every(({ phase }) => phase === 'ready'));
  let text = '';
  for await (const chunk of stalled) if ((text += chunk).includes('EventsDropped')) break;
  t.match(text, /\d+ events were dropped/);
});

t.test('nothing is buffered for a reader beyond its first fill', async (t) => {
  const log = new EventLog();
  const output = new Writable({ highWaterMark: 1024, write: () => undefined });
  log.stream(output, { follow: true, history: true });
  for (let index = 0; index < 100_000; index++) log.add({ message: `event ${index}` });
  t.ok(output.writableLength > 0 && output.writableLength < 2048);
});
