import fs from 'node:fs';
import t from 'tap';
import { listMounts } from 'mountwarden';
import {
  bind,
  eventually,
  isMounted,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  run,
  scratch,
  snapshot,
  umount,
} from '../support/index.js';
import {
  PATIENCE,
  configMap,
  localClaim,
  openManager,
  pod,
  secret,
  volumes,
} from '../support/manager.js';

async function setUp(t, { shared = false, prepare } = {}) {
  const dir = scratch(t, { shared });
  const root = `${dir}/root`;
  fs.mkdirSync(root);
  prepare?.(root);
  const data = `${dir}/data`;
  const planted = plantCanary(data);
  const node = await openManager(t, root);
  const paths = await node.up(
    secret('s', { key: 'value' }),
    configMap('c', { key: 'value' }),
    localClaim('data', data),
    pod('p', [
      volumes.disk(),
      volumes.memory(),
      volumes.secret('s'),
      volumes.configMap('c'),
      volumes.claim('data'),
    ]),
  );
  const expectCleanTeardown = async () => {
    await node.down('p');
    t.same(mountsUnder(`${root}/pods`), []);
    t.same(fs.readdirSync(`${root}/pods`), []);
    t.strictSame(snapshot(data), planted);
  };
  return { dir, root, data, node, paths, expectCleanTeardown };
}

for (const shared of [false, true]) {
  t.test(`foreign binds inside and on top of volumes, shared: ${shared}`, async (t) => {
    const { dir, paths, expectCleanTeardown } = await setUp(t, { shared });
    const foreign = `${dir}/foreign`;
    const planted = plantCanary(foreign);
    fs.writeFileSync(`${dir}/file`, 'precious');
    for (const name of ['disk', 'memory', 'secret', 'config']) {
      bind(foreign, `${paths[name]}/deep/inside`);
      bind(`${dir}/file`, `${paths[name]}/file`);
      bind(foreign, paths[name]);
    }
    await expectCleanTeardown();
    t.strictSame(snapshot(foreign), planted);
    t.equal(fs.readFileSync(`${dir}/file`, 'utf8'), 'precious');
  });
}

t.test("someone else's tmpfs in a secret's place is unmounted, and not emptied", async (t) => {
  const { dir, node, paths } = await setUp(t);
  await node.manager.close();
  const planted = plantCanary(mountTmpfs(`${dir}/theirs`));
  umount(paths.secret);
  bind(`${dir}/theirs`, paths.secret);
  const restarted = await openManager(t, `${dir}/root`);
  await restarted.down('p');
  t.strictSame(snapshot(`${dir}/theirs`), planted);
});

t.test('a mount over the directories that lead to the volumes', async (t) => {
  for (const covered of ['', '/volumes', '/volumes/kubernetes.io~empty-dir']) {
    await t.test(`over the pod's${covered}`, async (t) => {
      const { dir, paths, expectCleanTeardown } = await setUp(t);
      // It has the names that teardown is looking for.
      const decoy = `${dir}/decoy`;
      for (const path of [
        'disk',
        'kubernetes.io~empty-dir/disk',
        'volumes/kubernetes.io~empty-dir/disk',
      ]) {
        plantCanary(`${decoy}/${path}`);
      }
      const planted = snapshot(decoy);
      bind(decoy, `${paths.pod}${covered}`);
      await expectCleanTeardown();
      t.strictSame(snapshot(decoy), planted);
    });
  }
});

t.test('a mount that a rename has brought into a volume', async (t) => {
  const { dir, paths, expectCleanTeardown } = await setUp(t);
  const planted = plantCanary(`${dir}/foreign`);
  bind(`${dir}/foreign`, `${dir}/elsewhere/mount`);
  t.equal((await listMounts({ under: `${dir}/elsewhere` })).length, 1, 'the index has it there');
  fs.renameSync(`${dir}/elsewhere`, `${paths.disk}/moved`);
  await expectCleanTeardown();
  t.strictSame(snapshot(`${dir}/foreign`), planted);
});

t.test('symlinks in a volume, and in place of one, are not followed', async (t) => {
  const { data, paths, expectCleanTeardown } = await setUp(t);
  fs.symlinkSync(data, `${paths.disk}/link`);
  fs.symlinkSync(data, `${paths.secret}/link`);
  fs.renameSync(paths.config, `${paths.disk}/config`);
  fs.symlinkSync(data, paths.config);
  await expectCleanTeardown();
});

t.test('no unmount travels to a source', async (t) => {
  await t.test('from our own bind', async (t) => {
    const { data, node, paths } = await setUp(t, { shared: true });
    const planted = plantCanary(mountTmpfs(`${data}/later`));
    t.ok(isMounted(`${paths.data}/later`), 'it has propagated into the pod');
    await node.down('p');
    t.strictSame(snapshot(`${data}/later`), planted);
  });

  for (const volume of ['disk', 'memory']) {
    await t.test(`from a foreign recursive bind in a ${volume} emptyDir`, async (t) => {
      const { dir, paths, expectCleanTeardown } = await setUp(t, { shared: true });
      const source = `${dir}/source`;
      mountTmpfs(`${source}/one`);
      plantCanary(mountTmpfs(`${source}/one/two`));
      const planted = snapshot(source);
      bind(source, `${paths[volume]}/copy`, { recursive: true });
      await expectCleanTeardown();
      t.equal(mountsUnder(source).length, 2);
      t.strictSame(snapshot(source), planted);
    });
  }

  await t.test('from a layer that setup finds on its own mount', async (t) => {
    const { dir, node, paths } = await setUp(t, { shared: true });
    // The two are peers, so what covers one covers the other.
    const peer = bind(paths.secret, `${dir}/peer`);
    const planted = plantCanary(mountTmpfs(peer));
    await node.manager.apply([secret('s', { key: 'new' })]);
    await eventually(() =>
      node.statusOf('p').volumes.some(({ reason }) => reason === 'WouldPropagate'),
    );
    t.strictSame(snapshot(peer), planted);
    umount(peer);
    await node.ready('p');
    t.equal(fs.readFileSync(`${paths.secret}/key`, 'utf8'), 'new');
  });

  await t.test("where that can't be assured, it is stuck and says why", async (t) => {
    const { dir, node, paths } = await setUp(t, { shared: true });
    const source = `${dir}/source`;
    fs.mkdirSync(source);
    bind(source, `${paths.disk}/copy`);
    // This covers the bind too, so nothing can reach the bind to cut it off from its peers.
    const planted = plantCanary(mountTmpfs(source));
    await node.startDeleting('p');
    const blocked = await eventually(() =>
      node.statusOf('p').volumes.find(({ reason }) => reason === 'WouldPropagate'),
    );
    t.match(blocked.message, `would also unmount ${source}`);
    t.strictSame(snapshot(source), planted);
    umount(source);
    await node.gone('p');
  });
});

t.test('a root that is itself a shared bind', async (t) => {
  const { paths, node, expectCleanTeardown } = await setUp(t, {
    shared: true,
    prepare: (root) => bind(root, root),
  });
  t.equal(mountsUnder(paths.secret).length, 2, 'every mount shows twice');
  mountTmpfs(`${paths.memory}/nested`);
  mountTmpfs(`${mountTmpfs(`${paths.disk}/outer`)}/inner`);
  mountTmpfs(paths.secret);
  await node.manager.apply([secret('s', { key: 'new' })]);
  await node.manager.settled(PATIENCE);
  t.equal(
    mountsUnder(paths.secret).length,
    2,
    'a cover goes, and propagated copies are not taken for a stack',
  );
  await expectCleanTeardown();
  t.same(node.warnings(), []);
});

t.test('a mount explosion', async (t) => {
  const { paths, expectCleanTeardown } = await setUp(t, { shared: true });
  const bomb = `${paths.disk}/bomb`;
  fs.mkdirSync(bomb);
  for (let round = 0; round < 8; round++) run('mount', ['--bind', bomb, bomb]);
  t.equal(mountsUnder(bomb).length, 255);
  await expectCleanTeardown();
});

t.test('mounts with names that are not UTF-8, or that need escaping', async (t) => {
  const { paths, expectCleanTeardown } = await setUp(t);
  run(
    'sh',
    [
      '-c',
      'for n in "$(printf "a\\351")" "b c" "d\\\\e"; do mkdir "$n"; mount -t tmpfs x "$n"; done',
    ],
    { cwd: paths.disk },
  );
  t.equal(mountsUnder(paths.disk).length, 3);
  await expectCleanTeardown();
});
