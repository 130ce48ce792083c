import fs from 'node:fs';
import t from 'tap';
import { VolumeManager } from 'mountwarden/volumes';
import { mountsUnder, run, scratch } from '../../support/index.js';
import { PATIENCE, openManager, pod, secret, volumes } from '../../support/manager.js';

const withUid = (name, uid) => ({ ...pod(name, [volumes.memory()]), metadata: { name, uid } });

t.test('waitForPod', async (t) => {
  const { manager, ...node } = await openManager(t, scratch(t));
  const early = manager.waitForPod({ name: 'p' }, PATIENCE);
  await manager.apply([pod('p', [])]);
  t.match(
    await early,
    { name: 'p', namespace: 'default', phase: 'ready' },
    'may come before apply',
  );
  await t.resolves(node.gone('never-applied'));
  await t.rejects(manager.waitForPod({ name: 'x' }, { timeoutMs: 1 }), /has not been applied/);
  await t.rejects(
    manager.waitForPod({ name: 'p' }, { until: 'gone', signal: AbortSignal.timeout(1) }),
    { name: 'TimeoutError' },
  );
  await t.rejects(manager.waitForPod('p'), TypeError);
  await t.rejects(manager.waitForPod({ name: 'p' }, { until: 'deleted' }), TypeError);

  await manager.apply([pod('waiting', [volumes.secret('absent')])]);
  await t.rejects(manager.settled({ timeoutMs: 1 }), {
    code: 'ETIMEDOUT',
    message: /SecretNotFound/,
  });
  const deleted = t.rejects(node.ready('waiting'), { code: 'PodDeleted' });
  await node.down('waiting');
  await deleted;

  const interrupted = t.rejects(node.ready('x'), { code: 'ManagerClosed' });
  await manager.close();
  await interrupted;
  await t.rejects(manager.apply([]), { code: 'ManagerClosed' });
});

t.test('a pod with a new uid replaces the old one, and no two share a uid', async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  await node.up(withUid('p', 'one'));
  await node.up(withUid('p', 'two'));
  await t.rejects(
    node.manager.apply([secret('s', {}), withUid('q', 'two')]),
    /already the uid of Pod\/default\/p/,
  );
  await node.manager.settled(PATIENCE);
  t.same(fs.readdirSync(`${root}/pods`), ['two']);
  t.equal(mountsUnder(root).length, 1);
});

t.test('pods of one name in two namespaces are two pods', async (t) => {
  const node = await openManager(t, scratch(t));
  const there = { ...pod('p', [volumes.secret('s')]), metadata: { name: 'p', namespace: 'there' } };
  await node.up(secret('s', { key: 'value' }), there, pod('p', [volumes.secret('s')]));
  await node.down('p');
  t.match(node.manager.status().pods, {
    length: 1,
    0: { namespace: 'there', volumes: [{ reason: 'SecretNotFound' }] },
  });
});

t.test('bad options are refused by name', async (t) => {
  const root = scratch(t);
  await t.rejects(VolumeManager.open({}), /root must be a string/);
  await t.rejects(VolumeManager.open({ root, detachAfterMs: '5s' }), /detachAfterMs/);
  await t.rejects(VolumeManager.open({ root, detachafterms: 1 }), /Did you mean detachAfterMs/);
  fs.writeFileSync(`${root}/file`, '');
  await t.rejects(VolumeManager.open({ root: `${root}/file` }), { code: 'ENOTDIR' });
});

t.test(
  'it is silent with no logger, logs no secret with one, and lets the process end',
  async (t) => {
    const program = `
    import pino from 'pino';
    import { VolumeManager } from 'mountwarden/volumes';
    const [root, objects, level] = process.argv.slice(1);
    const manager = await VolumeManager.open({ root, logger: level ? pino({ level }) : undefined });
    await manager.apply(JSON.parse(objects));
    await manager.waitForPod({ name: 'p' });
    if (JSON.stringify(manager.status()).includes('hunter2')) process.exit(1);`;
    const missingKey = {
      name: 'v',
      secret: { secretName: 's', items: [{ key: 'absent', path: 'x' }] },
    };
    const objects = JSON.stringify([
      secret('s', { key: 'hunter2' }),
      pod('p', [volumes.secret('s')]),
      pod('q', [missingKey]),
    ]);
    const runWith = (...level) =>
      run(process.execPath, ['--input-type=module', '-e', program, scratch(t), objects, ...level]);
    t.equal(runWith(), '');
    const log = runWith('debug');
    t.match(log, '"reason":"PodReady"');
    t.match(log, '"reason":"FailedMount"');
    t.notMatch(log, new RegExp(`hunter2|${Buffer.from('hunter2').toString('base64')}|104,117,110`));
  },
);

t.test('a listener that hears of a removal finds the pod gone', async (t) => {
  const node = await openManager(t, scratch(t));
  await node.up(pod('p', [volumes.memory()]));
  const heard = new Promise((resolve) => {
    node.manager.on('event', ({ reason }) => {
      if (reason !== 'PodRemoved') return;
      const { pods } = node.manager.status();
      resolve(Promise.all([pods, node.gone('p'), node.manager.replaceAll([])]));
    });
  });
  await node.down('p');
  t.same((await heard)[0], []);
  await node.manager.settled(PATIENCE);
});

t.test('a ready pod that asks for a subPath that it cannot have is no longer ready', async (t) => {
  const node = await openManager(t, scratch(t));
  const mounting = (part) =>
    pod('p', [volumes.disk()], {
      containers: [{ name: 'c', volumeMounts: [{ name: 'disk', mountPath: '/data', ...part }] }],
    });
  const paths = await node.up(mounting({ subPath: 'old' }));
  fs.writeFileSync(`${paths.disk}/old/file`, 'kept');

  await t.rejects(node.up(mounting({ subPathExpr: '$(MISSING)' })), { code: 'PodFailed' });
  await node.up(mounting({ subPath: 'old' }));
  t.equal(fs.readFileSync(`${paths.disk}/old/file`, 'utf8'), 'kept');
});
