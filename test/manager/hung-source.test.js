import t from 'tap';
import { eventually, hungMount, mountsUnder, needsRoot, scratch } from '../support/index.js';
import { PATIENCE, localClaim, openManager, pod, volumes } from '../support/manager.js';

t.test('a pod whose source hangs says so, and can be deleted', needsRoot('FUSE'), async (t) => {
  const dir = scratch(t);
  const source = `${hungMount(t, `${dir}/remote`).path}/data`;
  const binder = {
    name: 'example.com/binder',
    contents: 'kept',
    resolve: () => ({}),
    async setUp(_spec, { bind, path }) {
      await bind(source);
      return { path };
    },
  };
  const node = await openManager(t, `${dir}/root`, { plugins: [binder] });
  const hungVolumes = [
    volumes.claim('data'),
    volumes.csi(binder.name),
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
