import {
  existsSync,
  readFileSync,
  readdirSync,
  readlinkSync,
  statSync,
  statfsSync,
  writeFileSync,
} from 'node:fs';
import { stat } from 'node:fs/promises';
import { basename } from 'node:path';
import t from 'tap';
import * as support from './index.js';

const { bind, eventually, mountTmpfs, mountsUnder, needsRoot, run, scratch, snapshot } = support;

t.test('runs outside the namespace that it was started in', async (t) => {
  t.match(process.env.MOUNTWARDEN_OUTER_NAMESPACE, /^mnt:/);
  t.not(readlinkSync('/proc/self/ns/mnt'), process.env.MOUNTWARDEN_OUTER_NAMESPACE);
});

for (const options of [{}, { disk: true }, { shared: true }]) {
  t.test(`scratch ${JSON.stringify(options)} never deletes through a mount`, async (t) => {
    const data = scratch(t, options);
    mountTmpfs(`${data}/own`);
    const planted = support.plantCanary(data);
    let dir;
    await t.test('leaves busy mounts', async (inner) => {
      dir = scratch(inner, options);
      inner.same(mountsUnder(dir), []);
      await support.holdCwd(t, bind(data, `${dir}/with space`, { recursive: true }));
      inner.equal(mountsUnder(dir)[0].propagation.length, options.shared ? 1 : 0);
    });
    t.notOk(existsSync(dir));
    t.strictSame(snapshot(data), planted);
    writeFileSync(`${data}/canary.txt`, 'must survivE\n');
    t.strictNotSame(snapshot(data), planted, 'one changed byte shows');
  });
}

t.test('holders keep a mount busy until released', async (t) => {
  const dir = scratch(t);
  const { holdOpenFile, holdMapping, holdCwd, holdChroot } = support;
  for (const [hold, path] of [
    [holdOpenFile, `${dir}/file`],
    [holdMapping, `${dir}/file`],
    [holdCwd, dir],
    [holdChroot, dir],
  ]) {
    writeFileSync(`${mountTmpfs(dir)}/file`, 'x');
    const holder = await hold(t, path);
    t.throws(() => support.umount(dir), /busy/, hold.name);
    await holder.release();
    support.umount(dir);
  }
  await t.rejects(holdCwd(t, `${dir}/missing`), /No such file/);
});

t.test('other namespaces keep their mounts', async (t) => {
  const dir = mountTmpfs(scratch(t));
  writeFileSync(`${dir}/file`, 'x');
  const copy = await support.holdNamespaceCopy(t);
  const container = await support.holdInContainer(t, dir);
  support.umount(dir);
  t.equal(mountsUnder(dir, copy).length, 1);
  const targets = mountsUnder('/', container).map(({ target }) => target);
  t.same(targets, ['/', '/data']);
  t.equal(readFileSync(`${container.view}/file`, 'utf8'), 'x');
});

for (const type of ['ext4', 'xfs', 'btrfs']) {
  t.test(`${type} disk is detached though left mounted`, needsRoot('loop devices'), async (t) => {
    let attachment;
    let ours;
    await t.test('mounts', async (t) => {
      const { device, path } = support.disk(t, { type, at: scratch(t) });
      t.match(mountsUnder(path), [{ type, source: device }]);
      // The kernel numbers every change of a device's medium.
      attachment = () => readFileSync(`/sys/block/${basename(device)}/diskseq`, 'utf8');
      ours = attachment();
    });
    t.ok(await eventually(() => attachment() !== ours));
  });
}

t.test('hung and dead mounts', needsRoot('FUSE'), async (t) => {
  const dir = scratch(t);
  t.throws(() => statSync(support.deadMount(t, `${dir}/dead`).path), { code: 'ENOTCONN' });
  const { path } = support.hungMount(t, `${dir}/hung`);
  t.throws(() => run('ls', [path], { timeout: 100, killSignal: 'SIGKILL' }), /ETIMEDOUT/);
  support.umount(path);
  t.notOk(support.isMounted(path));
  support.hungMount(t, dir);
});

t.test('the FUSE server serves, goes silent, resumes and dies', needsRoot('FUSE'), async (t) => {
  const server = await support.fuseServer(t, scratch(t));
  t.same(readdirSync(server.path), ['a', 'b']);
  t.equal(statfsSync(server.path).bsize, 4096);
  const inside = mountTmpfs(`${server.path}/a/deep`);

  await server.silence();
  const delayed = stat(inside);
  await eventually(() => server.swallowed() === 1);
  await server.resume();
  t.ok((await delayed).isDirectory());
  t.ok(support.isMounted(inside));

  await server.silence();
  const aborted = t.rejects(stat(server.path), { code: 'ECONNABORTED' });
  await eventually(() => server.swallowed() === 1);
  await server.die();
  await aborted;
});

t.test('eventually gives up with the last error', async (t) => {
  const missing = () => statSync('/proc/missing');
  await t.rejects(eventually(missing, { timeoutMs: 20 }), { cause: { code: 'ENOENT' } });
});
