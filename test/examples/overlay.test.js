import fs from 'node:fs';
import t from 'tap';
import { overlayPlugin } from '../../examples/embedding/overlay-plugin.js';
import {
  eventually,
  holdNamespaceCopy,
  isMounted,
  mountsUnder,
  needsRoot,
  plantCanary,
  run,
  scratch,
  snapshot,
  umount,
} from '../support/index.js';
import { openManager, pod, volumes } from '../support/manager.js';
import { runExample } from './helpers.js';

const OVERLAY = needsRoot("overlay's trusted attributes");
const viewing = (lower, upper = volumes.disk('upper')) =>
  pod('p', [
    volumes.csi(overlayPlugin.name, 'view', { lower, upper: 'upper', work: 'work' }),
    upper,
    volumes.disk('work'),
  ]);

t.test('a command changes its copy, and not the directory', OVERLAY, async (t) => {
  const dir = scratch(t);
  const lower = `${dir}/a name, with: separators`;
  fs.mkdirSync(lower);
  fs.writeFileSync(`${lower}/greeting`, 'hello\n');
  const planted = plantCanary(lower);
  const command = 'cat greeting && rm -r ./* && touch new && ls';
  t.same(await runExample(t, 'overlay.js', `${dir}/root`, lower, command), {
    status: 0,
    output: 'hello\nnew\n',
  });
  t.strictSame(snapshot(lower), planted);
  t.same(mountsUnder(`${dir}/root`), []);
  t.same(fs.readdirSync(`${dir}/root/pods`), []);
});

t.test('the plugin adopts its mount, and repairs it', OVERLAY, async (t) => {
  const root = scratch(t);
  const trial = viewing(scratch(t));
  const first = await openManager(t, root, { plugins: [overlayPlugin] });
  const { view: path } = await first.up(trial);
  fs.writeFileSync(`${path}/note`, 'kept');
  const mounts = mountsUnder(root);
  await first.manager.close();

  const second = await openManager(t, root, { plugins: [overlayPlugin] });
  await second.up(trial);
  t.same(mountsUnder(root), mounts, 'nothing is mounted twice');

  umount(path);
  await eventually(() => isMounted(path));
  t.equal(fs.readFileSync(`${path}/note`, 'utf8'), 'kept');
  await second.down('p');
  t.same(mountsUnder(root), []);
});

t.test('the plugin works in another mount namespace', OVERLAY, async (t) => {
  const [dir, lower] = [scratch(t), scratch(t)];
  fs.writeFileSync(`${lower}/greeting`, 'hello');
  const host = await holdNamespaceCopy(t);
  run('nsenter', [`--mount=${host.namespace}`, 'mount', '-t', 'tmpfs', 'host', dir]);
  const options = { plugins: [overlayPlugin], mountNamespace: host.namespace };
  const node = await openManager(t, `${dir}/root`, options);
  const { view } = await node.up(viewing(lower));
  t.equal(fs.readFileSync(`/proc/${host.pid}/root${view}/greeting`, 'utf8'), 'hello');
  t.same(fs.readdirSync(dir), [], 'nothing is written on this side');
  await node.down('p');
});

t.test('the plugin refuses to write into anything but an emptyDir', async (t) => {
  const node = await openManager(t, scratch(t), { plugins: [overlayPlugin] });
  const host = { name: 'upper', hostPath: { path: scratch(t) } };
  await node.manager.apply(viewing(scratch(t), host));
  await t.rejects(node.ready('p'), { code: 'PodFailed', message: /InvalidOverlay/ });
});
