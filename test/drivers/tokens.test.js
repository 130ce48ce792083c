import { statSync } from 'node:fs';
import t from 'tap';
import { eventually, needsRoot } from '../support/index.js';
import { configMap, pod, read, startNode, visible, withMetadata } from '../support/volumes.js';

const token = { serviceAccountToken: { path: 'token', audience: 'vault', expirationSeconds: 700 } };
const tokenPod = (spec, ...others) =>
  withMetadata(pod('p', [{ name: 'v', projected: { sources: [token, ...others] } }], spec), {
    uid: 'u1',
  });

t.test('without a provider the pod fails, and is told what to do', async (t) => {
  const node = await startNode(t);
  await t.rejects(node.up([tokenPod()]), /serviceAccountToken option/);
});

t.test('a token is asked for once, however the other sources change', async (t) => {
  const requests = [];
  const node = await startNode(t, { serviceAccountToken: (asked) => `t${requests.push(asked)}` });
  const { path } = await node.up([
    configMap('c', { k: '1' }),
    tokenPod({ serviceAccountName: 'robot' }, { configMap: { name: 'c' } }),
  ]);
  await node.change([configMap('c', { k: '2' })]);
  t.same([read(`${path}/token`), read(`${path}/k`)], ['t1', '2']);
  t.match(requests[0], {
    pod: { name: 'p', namespace: 'default', uid: 'u1' },
    serviceAccountName: 'robot',
    audience: 'vault',
    expirationSeconds: 700,
  });
  await node.down('p');
  await node.up([tokenPod({ serviceAccountName: 'robot' })]);
  t.equal(read(`${path}/token`), 't2', 'the token went with its pod');
});

t.test('a token is renewed, and stays while the provider fails', async (t) => {
  let answer = 'first';
  const serviceAccountToken = () => {
    if (!answer) throw new Error('the issuer is down');
    return { token: answer, expiresAt: new Date(Date.now() + 400) };
  };
  const node = await startNode(t, { serviceAccountToken });
  const { path } = await node.up([tokenPod()]);
  answer = 'second';
  await eventually(() => read(`${path}/token`) === 'second');
  answer = undefined;
  t.match(await node.stuck('p', 'TokenUnavailable'), { message: /the issuer is down/ });
  t.equal(read(`${path}/token`), 'second');
  answer = 'third';
  await eventually(() => read(`${path}/token`) === 'third');
});

t.test('a token belongs to the one user of its pod', needsRoot('other owners'), async (t) => {
  const node = await startNode(t, { serviceAccountToken: () => 't' });
  const ownership = async (securityContext, ...users) => {
    const containers = users.map((runAsUser, at) => ({
      name: `c${at}`,
      securityContext: { runAsUser },
    }));
    const { path } = await node.up([tokenPod({ securityContext, containers })]);
    const { mode, uid, gid } = statSync(`${path}/token`);
    return [mode & 0o777, uid, gid];
  };
  t.same(await ownership({ runAsUser: 7 }, undefined, 7), [0o600, 7, 0]);
  t.same(await ownership({ runAsUser: 7 }, undefined, 8), [0o644, 0, 0]);
  t.same(await ownership({ fsGroup: 9 }, undefined), [0o640, 0, 9]);
});

t.test('a provider that never answers does not keep its pod from going', async (t) => {
  let isAsked = false;
  const serviceAccountToken = () => new Promise(() => (isAsked = true));
  const node = await startNode(t, { serviceAccountToken });
  await node.manager.apply([tokenPod()]);
  await eventually(() => isAsked);
  await node.down('p');
  t.same(node.manager.status().pods, []);
});

t.test('a token that is overdue is stale, until it is renewed', async (t) => {
  let isDown = false;
  const serviceAccountToken = () => {
    if (isDown) throw new Error('the issuer is down');
    return { token: 't', expiresAt: new Date(Date.now() + 3_600_000) };
  };
  const node = await startNode(t, { serviceAccountToken });
  await node.up([configMap('c', { k: '1' }), tokenPod({}, { configMap: { name: 'c' } })]);
  const { now } = Date;
  t.teardown(() => (Date.now = now));
  const after = async (minutes) => {
    Date.now = () => now() + minutes * 60_000;
    await node.change([configMap('c', { k: `${minutes}` })]);
    return node.status('p').volumes[0];
  };
  isDown = true;
  const stale = { reason: 'TokenUnavailable', message: /the issuer is down/ };
  t.match(await after(50), { phase: 'ready', stale });
  isDown = false;
  t.equal((await after(51)).stale, undefined);
  t.match(
    node.events.filter(({ message }) => message.includes('renewed')),
    [{ reason: 'SuccessfulRefresh', volume: 'v' }],
  );
});

t.test('withoutTokens leaves out the token, and what the cluster put beside it', async (t) => {
  const node = await startNode(t, { withoutTokens: true });
  const maps = [{ configMap: { name: 'kube-root-ca.crt' } }, { configMap: { name: 'own' } }];
  await node.manager.apply(tokenPod({}, ...maps));
  t.match(await node.stuck('p', 'ConfigMapNotFound'), { message: /"own"/ });
  const { path } = await node.up([configMap('own', { k: '' })], 'p');
  t.same(visible(path), ['k']);
  await node.change([configMap('kube-root-ca.crt', { 'ca.crt': '' })]);
  t.same(visible(path), ['ca.crt', 'k']);
  t.equal(node.events.filter(({ reason }) => reason === 'TokenLeftOut').length, 1);
  await t.rejects(startNode(t, { withoutTokens: true, serviceAccountToken: () => '' }), /not both/);
});
