import * as fs from 'node:fs';
import t from 'tap';
import {
  eventually,
  fuseServer,
  hungMount,
  mountsUnder,
  mountTmpfs,
  needsRoot,
  scratch,
  umount,
} from '../support/index.js';
import { PATIENCE, localClaim, openManager, pod, volumes } from '../support/manager.js';

const FUSE = needsRoot('FUSE');

const binder = {
  name: 'example.com/binder',
  contents: 'kept',
  resolve: ({ csi }) => csi?.volumeAttributes,
  async setUp({ source }, { bind, path }) {
    await bind(source);
    return { path };
  },
};

/** Each call that a FUSE server keeps waiting is a child of ours, and holds a thread. */
function stuckCalls() {
  const isOurs = (pid) => {
    try {
      const stat = fs.readFileSync(`/proc/${pid}/stat`, 'utf8');
      return new RegExp(`\\(mountwarden-ask\\) [DS] ${process.pid} `).test(stat);
    } catch {
      return false;
    }
  };
  return fs.readdirSync('/proc').filter((name) => /^\d+$/.test(name) && isOurs(name)).length;
}

const withSubPath = (subPath) => ({
  containers: [{ name: 'c', volumeMounts: [{ name: 'data', mountPath: '/a', subPath }] }],
});
const onHost = (name, path, type, spec) => [
  pod(name, [{ name: 'data', hostPath: { path, type } }], spec),
];
const onLocal = (name, path, spec) => [
  ...localClaim(name, path),
  pod(name, [volumes.claim(name)], spec),
];

async function nodeWithServer(t) {
  const dir = scratch(t);
  const server = await fuseServer(t, `${dir}/remote`);
  const node = await openManager(t, `${dir}/root`, { plugins: [binder] });
  await eventually(() => stuckCalls() === 0);
  return { dir, server, node };
}

t.test('a pod whose source hangs says so, and can be deleted', FUSE, async (t) => {
  const dir = scratch(t);
  const source = `${hungMount(t, `${dir}/remote`).path}/data`;
  const node = await openManager(t, `${dir}/root`, { plugins: [binder] });
  const hungVolumes = [
    volumes.claim('data'),
    volumes.csi(binder.name, 'custom', { source }),
    { name: 'checked', hostPath: { path: source, type: 'Directory' } },
    { name: 'part', hostPath: { path: source } },
  ];
  const containers = [
    { name: 'c', volumeMounts: [{ name: 'part', mountPath: '/a', subPath: 'a' }] },
  ];
  await node.manager.apply([...localClaim('data', source), pod('p', hungVolumes, { containers })]);

  await eventually(() =>
    node.statusOf('p').volumes.every(({ reason }) => reason === 'WaitingForSource'),
  );
  t.match(node.statusOf('p').volumes[0].message, source);
  await node.startDeleting('p');
  await node.manager.settled(PATIENCE);
  t.same(node.manager.status().pods, []);
  t.same(mountsUnder(`${dir}/root`), []);
});

const GROUP = { securityContext: { fsGroup: 2000 } };

for (const [what, objectsOn] of Object.entries({
  'a hostPath': (at) => onHost('p', `${at}/a`, 'Directory', withSubPath('deep')),
  'a hostPath that is made': (at) => onHost('p', `${at}/new`, 'DirectoryOrCreate'),
  'a subPath that is made': (at) => onHost('p', at, '', withSubPath('new')),
  'a local volume': (at) => onLocal('p', `${at}/a`),
  "a plugin's bind": (at) => [pod('p', [volumes.csi(binder.name, 'data', { source: `${at}/a` })])],
})) {
  t.test(`${what} can be deleted whichever of its requests hangs`, FUSE, async (t) => {
    const { dir, server, node } = await nodeWithServer(t);
    let after = 0;
    for (; ; after++) {
      await server.silence({ after });
      await node.manager.apply(objectsOn(server.path));
      // The server makes no directory, so an attempt to ends in a failure.
      const hasEnded = ({ phase, attempts }) => phase === 'ready' || attempts > 0;
      await eventually(() => server.swallowed() > 0 || node.statusOf('p').volumes.some(hasEnded));
      if (server.swallowed() === 0) break;
      await node.down('p');
      await server.resume();
      await eventually(() => stuckCalls() === 0);
      t.same(mountsUnder(`${dir}/root`), [], `nothing is bound late after ${after} answers`);
    }
    await server.resume();
    t.ok(after > 1);
  });
}

// A bind of a mount's root asks its server nothing, so those pods hang later. Teardown asks too.
for (const [what, most, objectsOn] of [
  ['a hostPath', 1, (name, at) => onHost(name, `${at}/a`, 'Directory')],
  ['a local path', 1, (name, at) => onLocal(name, `${at}/a`)],
  ['a subPath', 2, (name, at) => onLocal(name, at, withSubPath('a'))],
  ['an fsGroup', 2, (name, at) => onLocal(name, at, GROUP)],
  ['a path of their own', 8, (name, at) => onHost(name, `${at}/${name}`, 'Directory')],
]) {
  t.test(`pods that hang on ${what} leave no more stuck calls than ${most}`, FUSE, async (t) => {
    const { dir, server, node } = await nodeWithServer(t);
    await server.silence();
    for (let round = 0; round < most + 3; round++) {
      await node.manager.apply(objectsOn(`p${round}`, server.path));
      await eventually(() => server.swallowed() > 0);
      // It is slower than the hung pod, which by then has made its call if it is going to.
      fs.mkdirSync(`${dir}/healthy${round}/a`, { recursive: true });
      await node.up(...onLocal(`h${round}`, `${dir}/healthy${round}`, withSubPath('a')));
      await node.down(`p${round}`);
    }
    await eventually(() => stuckCalls() <= most).catch(() => undefined);
    t.ok(stuckCalls() <= most, `${stuckCalls()} are stuck`);

    await node.manager.apply(onHost('last', `${server.path}/a`, 'Directory'));
    await server.resume();
    await node.ready('last');
  });
}

t.test('a stuck call holds up no pod once its mount is replaced', FUSE, async (t) => {
  const { dir, server, node } = await nodeWithServer(t);
  fs.symlinkSync('remote', `${dir}/link`);
  await server.silence();
  await node.manager.apply(onHost('old', `${dir}/link/a`, 'Directory'));
  await eventually(() => node.statusOf('old').volumes[0].reason === 'WaitingForSource');
  umount(server.path, { lazy: true });
  fs.mkdirSync(`${mountTmpfs(server.path)}/a`);
  t.equal((await node.up(...onHost('new', `${dir}/link/a`, 'Directory'))).data, `${dir}/link/a`);
});

t.test('waiting for a ready pod ends though its source has since hung', FUSE, async (t) => {
  const { server, node } = await nodeWithServer(t);
  await node.up(...onHost('p', server.path, '', withSubPath('a')));
  await server.silence();
  t.match(await node.manager.waitForPod({ name: 'p' }), { phase: 'ready' });
  await t.resolves(node.manager.settled(PATIENCE));
  server.resume();
});
