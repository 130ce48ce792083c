import fs from 'node:fs';
import t from 'tap';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { Place } from '../../dist/mount/place.js';
import { listQuarantine } from '../../dist/teardown/quarantine.js';
import {
  bind,
  eventually,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  scratch,
  snapshot,
  umount,
} from '../support/index.js';
import { PATIENCE, localClaim, openManager, pod, volumes } from '../support/manager.js';

const quarantineOf = (root) =>
  listQuarantine(Place.at(MountNamespace.own, root).child('quarantine'));

/** Leaves what `build` makes in a pod directory, and has a new manager find it as an orphan. */
async function removeOrphan(t, build) {
  const dir = scratch(t);
  const root = `${dir}/root`;
  await (await openManager(t, root)).manager.close();
  const orphan = `${root}/pods/orphan`;
  fs.mkdirSync(orphan);
  const built = build(orphan, dir);
  const node = await openManager(t, root);
  await node.manager.replaceAll([]);
  await node.manager.settled(PATIENCE);
  t.same(fs.readdirSync(`${root}/pods`), []);
  t.same(mountsUnder(root), []);
  return { dir, orphan, built, node, quarantined: await quarantineOf(root) };
}

t.test('files under a mount point are quarantined and reported', async (t) => {
  const { orphan, built, node, quarantined, dir } = await removeOrphan(t, (orphan) => {
    const volume = `${orphan}/volumes/kubernetes.io~local-volume/pv`;
    const planted = plantCanary(volume);
    mountTmpfs(volume);
    return planted;
  });
  t.match(quarantined, {
    length: 1,
    0: { from: `${orphan}/volumes/kubernetes.io~local-volume/pv`, time: /^20/ },
  });
  t.strictSame(snapshot(quarantined[0].path), built);
  t.equal(fs.statSync(`${dir}/root/quarantine`).mode & 0o777, 0o700);
  t.match(node.warnings(), [{ reason: 'Quarantined', message: quarantined[0].path }]);
});

t.test('an orphan of an unknown plugin is unmounted, and its files are kept', async (t) => {
  const { dir, built, quarantined } = await removeOrphan(t, (orphan, dir) => {
    const volume = `${orphan}/volumes/example.com~unknown/v`;
    const own = plantCanary(volume);
    const bound = plantCanary(`${dir}/data`);
    bind(`${dir}/data`, volume);
    return { own, bound };
  });
  t.strictSame(snapshot(quarantined[0].path), built.own);
  t.strictSame(snapshot(`${dir}/data`), built.bound);
});

t.test('a live subPath bind with no volume at all', async (t) => {
  const { dir, built, quarantined } = await removeOrphan(t, (orphan, dir) => {
    const planted = plantCanary(`${dir}/data`);
    fs.writeFileSync(`${dir}/file`, 'precious');
    bind(`${dir}/data`, `${orphan}/volume-subpaths/v/c/0`);
    bind(`${dir}/file`, `${orphan}/volume-subpaths/v/c/1`);
    return planted;
  });
  t.strictSame(snapshot(`${dir}/data`), built);
  t.equal(fs.readFileSync(`${dir}/file`, 'utf8'), 'precious');
  t.same(quarantined, []);
});

t.test('a CSI directory loses its record, and keeps what is under its mount point', async (t) => {
  const { built, quarantined } = await removeOrphan(t, (orphan) => {
    for (const name of ['clean', 'dirty']) {
      fs.mkdirSync(`${orphan}/volumes/kubernetes.io~csi/${name}/mount`, { recursive: true });
      fs.writeFileSync(`${orphan}/volumes/kubernetes.io~csi/${name}/vol_data.json`, '{}');
    }
    return plantCanary(`${orphan}/volumes/kubernetes.io~csi/dirty/mount`);
  });
  t.match(quarantined, { length: 1, 0: { from: /dirty\/mount$/ } });
  t.strictSame(snapshot(quarantined[0].path), built);
});

t.test("a file that we don't know in a pod's directory is kept", async (t) => {
  const { quarantined } = await removeOrphan(t, (orphan) => {
    fs.writeFileSync(`${orphan}/notes.txt`, 'precious');
    fs.writeFileSync(`${orphan}/etc-hosts`, 'bookkeeping');
  });
  t.same(
    quarantined.map(({ path }) => fs.readFileSync(path, 'utf8')),
    ['precious'],
  );
});

t.test('a volume that holds only empty directories keeps them', async (t) => {
  const dir = scratch(t);
  fs.mkdirSync(`${dir}/data/a/b`, { recursive: true });
  const node = await openManager(t, `${dir}/root`);
  await node.up(localClaim('data', `${dir}/data`), pod('p', [volumes.claim('data')]));
  await node.down('p');
  t.ok(fs.existsSync(`${dir}/data/a/b`));
});

t.test("files that can't be renamed stay where they are", async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  await node.manager.close();
  const volume = `${root}/pods/orphan/volumes/example.com~unknown/v`;
  const planted = plantCanary(volume);
  mountTmpfs(`${root}/quarantine`);

  const restarted = await openManager(t, root);
  await restarted.manager.replaceAll([]);
  await eventually(() => restarted.manager.status().pods[0].volumes[0].reason === 'FilesKept');
  t.strictSame(snapshot(volume), planted);
  umount(`${root}/quarantine`);
  await restarted.manager.settled(PATIENCE);
  t.strictSame(snapshot((await quarantineOf(root))[0].path), planted);
});
