import * as fs from 'node:fs';
import t from 'tap';
import { CONSUMER_RECORD } from '../../../dist/store/layout.js';
import { cli, startDaemon } from '../../support/cli.js';
import {
  bind,
  disk,
  eventually,
  mountsUnder,
  needsRoot,
  run,
  scratch,
  snapshot,
  umount,
} from '../../support/index.js';
import { configMap, pod, secret, volumes } from '../../support/manager.js';

const web = [
  pod('web', [volumes.memory(), volumes.secret('tls')]),
  secret('tls', { key: 'hunter2' }),
];
const recordOf = (root, name) => {
  const directory = `${root}/applied/objects`;
  return `${directory}/${fs.readdirSync(directory).find((each) => each.includes(`_${name}.`))}`;
};

t.test('whatever was acknowledged survives kill -9', async (t) => {
  const root = `${scratch(t)}/root`;
  const first = await startDaemon(t, root);
  await first.apply(web);
  await first.ready('web');
  const before = mountsUnder(root);

  const [applied, deleted, doomed] = [new Set(), new Set(), new Set()];
  const churn = async (worker) => {
    for (let index = 0; ; index++) {
      const name = `job-${worker}-${index}`;
      await first.apply(pod(name, [volumes.memory()]));
      applied.add(name);
      if (index % 2 === 0) continue;
      doomed.add(name);
      await first.remove('Pod', name);
      deleted.add(name);
    }
  };
  const workers = Promise.allSettled([0, 1, 2, 3].map(churn));
  await eventually(() => deleted.size > 10);
  await first.stop('SIGKILL');
  await workers;

  const second = await startDaemon(t, root);
  const { pods, problems } = await second.until(
    (state) => state.pods.every(({ phase }) => phase === 'ready') && state,
  );
  const names = new Set(pods.map(({ name }) => name));
  t.same(
    [...applied].filter((name) => !doomed.has(name) && !names.has(name)),
    [],
  );
  t.same(
    [...deleted].filter((name) => names.has(name)),
    [],
  );
  t.same(problems, []);
  t.same(
    mountsUnder(root).filter(({ id }) => before.some((each) => each.id === id)),
    before,
    'nothing was remounted',
  );
});

t.test('secrets reach no disk, and after a reboot their pods say why they wait', async (t) => {
  const root = `${scratch(t)}/root`;
  const first = await startDaemon(t, root);
  await first.apply(web);
  await first.ready('web');
  await first.stop();
  for (const { target } of mountsUnder(root)) umount(target);
  t.notMatch(run('find', [root, '-type', 'f', '-exec', 'cat', '{}', '+']), /hunter2|aHVudGVyMg/);

  const second = await startDaemon(t, root);
  t.match((await second.podNamed('web')).volumes[1], {
    reason: 'SecretNotFound',
    message: /which a reboot clears/,
  });
  await second.apply(web[1]);
  t.equal(fs.readFileSync(`${(await second.ready('web')).secret}/key`, 'utf8'), 'hunter2');
});

t.test('a damaged record holds back teardown until it is dealt with', async (t) => {
  const root = `${scratch(t)}/root`;
  const first = await startDaemon(t, root);
  await first.apply(web, pod('orphan', [volumes.memory()]));
  const { memory } = await first.ready('web');
  await first.ready('orphan');
  fs.writeFileSync(`${memory}/state`, 'kept');
  await first.stop();
  fs.truncateSync(recordOf(root, 'web'), 20);
  fs.rmSync(recordOf(root, 'orphan'));

  const second = await startDaemon(t, root);
  t.match(await second.state(), {
    isComplete: false,
    problems: [/Pod_default_web.*not valid JSON/],
    pods: [{ phase: 'recovered' }, { phase: 'recovered' }],
  });
  t.match(await second.events(), [{ reason: 'DamagedRecord' }]);
  await second.apply(web[0]);
  await second.gone('orphan');
  t.equal(fs.readFileSync(`${memory}/state`, 'utf8'), 'kept');
});

t.test('a pod record that is found damaged is among the events and the metrics', async (t) => {
  const root = `${scratch(t)}/root`;
  const first = await startDaemon(t, root);
  await first.apply(web);
  const { memory } = await first.ready('web');
  await first.stop();
  fs.writeFileSync(`${memory}/../../../${CONSUMER_RECORD}`, '{');

  const second = await startDaemon(t, root);
  t.match(await second.events(), [{ reason: 'DamagedRecord' }]);
  t.equal((await second.metrics())['mountwarden_warnings_total{reason="DamagedRecord"}'], 1);
});

t.test('a change that fails half way undoes nothing that is acknowledged later', async (t) => {
  const root = `${scratch(t)}/root`;
  const first = await startDaemon(t, root);
  const inMemory = (name) => pod(name, [volumes.memory()]);
  await first.apply(['changed', 'deleted', 'stuck'].map(inMemory));
  // A mount point can be neither replaced nor unlinked.
  const stuck = recordOf(root, 'stuck');
  bind(stuck, stuck);
  const statusOf = async (...request) => (await first.call('POST', ...request)).status;
  const refs = ['deleted', 'stuck'].map((name) => ({ kind: 'Pod', name }));
  const pods = ['new', 'changed', 'stuck'].map((name) => pod(name, []));
  t.same([await statusOf('/v1/delete', refs), await statusOf('/v1/objects', pods)], [500, 500]);
  umount(stuck);

  await first.apply(['changed', 'deleted'].map(inMemory));
  await first.remove('Pod', 'new');
  await first.stop('SIGKILL');
  const second = await startDaemon(t, root);
  const { objects } = (await second.call('GET', '/v1/objects')).body;
  t.same(objects.map(({ name }) => name).toSorted(), ['changed', 'deleted', 'stuck']);
  t.same(Object.keys(await second.ready('changed')), ['memory']);
});

t.test('an apply whose new record can get no name, as on a full disk, changes none', async (t) => {
  const root = `${scratch(t)}/root`;
  const daemon = await startDaemon(t, root);
  const all = (value) => ['old', 'new', 'blocked'].map((name) => configMap(name, { value }));
  await daemon.apply(all('before'));
  const blocked = recordOf(root, 'blocked');
  for (const name of ['new', 'blocked']) await daemon.remove('ConfigMap', name);
  fs.mkdirSync(blocked);
  const before = snapshot(`${root}/applied/objects`);

  t.equal((await daemon.call('POST', '/v1/objects', all('after'))).status, 500);
  t.strictSame(snapshot(`${root}/applied/objects`), before);
});

t.test(
  'a full disk is a clear error, loses nothing, and can be freed',
  needsRoot('loop devices'),
  async (t) => {
    const dir = scratch(t);
    disk(t, { at: `${dir}/root`, sizeMiB: 8, mkfsArgs: ['-m', '0'] });
    const root = `${dir}/root`;
    const first = await startDaemon(t, root);
    const settings = configMap('settings', { value: 'old' });
    await first.apply(settings, pod('hog', [volumes.disk()]));
    const hog = (await first.ready('hog')).disk;
    t.throws(() => fs.writeFileSync(`${hog}/fill`, Buffer.alloc(16 * 2 ** 20)), { code: 'ENOSPC' });

    const large = configMap('settings', { value: 'new'.repeat(200_000) });
    const refused = await cli(['apply', '--root', root, '-f', '-'], {
      input: JSON.stringify([...web, large]),
    });
    t.match(refused, { status: 1, stderr: /disk is full, so nothing was applied/ });
    t.equal(fs.readdirSync(`${root}/applied/objects`).length, 2);
    t.equal(mountsUnder(root).length, 1, 'only the disk');
    await first.stop('SIGKILL');

    const second = await startDaemon(t, root);
    t.match(await second.apply(settings), { objects: [{ result: 'unchanged' }] });
    await second.remove('Pod', 'hog');
    await second.gone('hog');
    t.match(await second.apply(large), { objects: [{ result: 'configured' }] });
  },
);

const FULL_DISKS = {
  'ext4 with no inodes': { type: 'ext4', sizeMiB: 8, mkfsArgs: ['-N', '64'], isBlocks: false },
  'xfs with no blocks': { type: 'xfs', sizeMiB: 300, isBlocks: true },
};
for (const [name, { isBlocks, ...filesystem }] of Object.entries(FULL_DISKS)) {
  t.test(`starts on ${name}, and can delete`, needsRoot('loop devices'), async (t) => {
    const root = `${scratch(t)}/root`;
    disk(t, { at: root, ...filesystem });
    let daemon = await startDaemon(t, root);
    await daemon.apply(pod('hog', [volumes.disk()]));
    const hog = (await daemon.ready('hog')).disk;
    let count = 0;
    const untilFull = (take) =>
      t.throws(() => {
        for (;;) take(`${hog}/${count++}`);
      }, /ENOSPC|No space/);

    for (const signal of ['SIGTERM', 'SIGKILL', 'SIGTERM']) {
      await daemon.stop(signal);
      // With no record to rename, its deletion has to be marked by a new file.
      if (isBlocks) fs.rmSync(`${hog}/../../../${CONSUMER_RECORD}`, { force: true });
      for (const size of isBlocks ? ['16M', '256K', '4K'] : []) {
        untilFull((path) => run('fallocate', ['-l', size, path]));
      }
      untilFull((path) => fs.writeFileSync(path, ''));
      daemon = await startDaemon(t, root);
    }
    t.equal(fs.statSync(daemon.socket).mode & 0o777, 0o600);
    await daemon.remove('Pod', 'hog');
    await daemon.gone('hog');
    await daemon.apply(pod('next', [volumes.disk()]));
    await daemon.ready('next');
    t.equal(await daemon.stop(), 0);
    t.notOk(fs.existsSync(daemon.socket));
    t.equal(mountsUnder(root).length, 1, 'only the disk');
  });
}

t.test('a change too large for one turn is stored, shown and deleted whole', async (t) => {
  const root = `${scratch(t)}/root`;
  const names = Array.from({ length: 400 }, (_, index) => `object-${index}`);
  const objects = names.flatMap((name) => [secret(name, { name }), configMap(name, { name })]);
  const refs = objects.map(({ kind, metadata }) => ({ kind, name: metadata.name }));
  const resultsOf = (report) => report.objects.map(({ result }) => result);
  const all = (result) => objects.map(() => result);
  const first = await startDaemon(t, root);
  t.same(resultsOf(await first.apply(objects)), all('created'));
  await first.stop('SIGKILL');

  const second = await startDaemon(t, root);
  t.same(resultsOf(await second.apply(objects)), all('unchanged'));
  t.equal((await second.call('GET', '/v1/objects')).body.objects.length, objects.length);
  const { error } = (await second.call('POST', '/v1/delete', [...refs, { kind: 'Pod' }])).body;
  t.match(error.problems, [{ field: '[800].name' }]);
  t.same(resultsOf((await second.call('POST', '/v1/delete', refs)).body), all('deleted'));
  t.same([...fs.readdirSync(`${root}/applied/objects`), ...mountsUnder(root)], []);
});
