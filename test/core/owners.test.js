import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { Core } from '../../dist/core/core.js';
import { local } from '../../dist/drivers/local/local.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { disk, eventually, mountsUnder, needsRoot, scratch } from '../support/index.js';
import { localClaim, openManager, PATIENCE, pod, volumes } from '../support/manager.js';

/** A core whose only front end is "other", with one consumer that wants a disk. */
async function openOther(t, root, device) {
  const namespace = MountNamespace.acquire();
  const core = await Core.open({ root, namespace, drivers: [local], onEvent() {} });
  let closing;
  const close = () => (closing ??= core.close());
  t.teardown(close);
  const frontEnd = { name: 'other', async admit() {}, onEvent() {}, onChange() {}, onRemoved() {} };
  const consumers = core.serve(frontEnd);
  await core.recover('other', consumers, () => {});

  const location = { plugin: local.name, directory: 'data' };
  const work = {
    driver: local,
    spec: { path: device, volumeName: 'pv-data' },
    location,
    subPaths: [],
    consumerUid: 'one',
    label: 'data',
    wantedAt: performance.now(),
    readOnly: false,
    mountOptions: [],
  };
  const resolution = { location, identity: device, dependsOn: [], work };
  consumers.want({
    uid: 'one',
    name: 'one',
    namespace: '',
    volumes: [{ name: 'data', resolution }],
  });
  consumers.markComplete();
  await eventually(() => consumers.phaseOf('one') === 'ready', PATIENCE);
  return { core, consumers, close, path: consumers.stateOf('one').volumes[0].path };
}

t.test(
  "a manager leaves another owner's consumer and disk alone",
  needsRoot('loop devices'),
  async (t) => {
    const root = `${scratch(t)}/root`;
    const { device } = disk(t);
    const first = await openOther(t, root, device);
    t.equal(first.path, `${root}/consumers/other.one/volumes/kubernetes.io~local-volume/data`);
    t.notOk(existsSync(`${root}/pods`));
    writeFileSync(`${first.path}/file`, 'kept');
    await first.close();
    const look = () => ({
      mounts: mountsUnder(root),
      record: readFileSync(`${root}/consumers/other.one/mountwarden.json`, 'utf8'),
      file: readFileSync(`${first.path}/file`, 'utf8'),
    });
    const before = look();
    t.same(
      before.mounts.map(({ source }) => source),
      [device, device],
      'staged, and bound',
    );

    const node = await openManager(t, root);
    const expectUntouched = async () => {
      await node.manager.settled(PATIENCE);
      t.strictSame(look(), before);
      t.same([node.manager.status().pods, node.warnings()], [[], []]);
      t.match(node.manager.status().devices, [{ id: 'pv-data', phase: 'recovered' }]);
    };
    await node.manager.replaceAll([]);
    await expectUntouched();
    await node.up(localClaim('data', device), pod('sharer', [volumes.claim('data')]));
    await node.down('sharer');
    await expectUntouched();
    await node.manager.close();

    const { core, consumers } = await openOther(t, root, device);
    t.strictSame(look(), before, 'its owner adopts it');
    await consumers.remove('one');
    await eventually(() => core.reconciler.devices()[0].phase === 'released', PATIENCE);
    await eventually(() => consumers.uids.length === 0, PATIENCE);
    t.same([mountsUnder(root), readdirSync(`${root}/consumers`)], [[], []]);
  },
);
