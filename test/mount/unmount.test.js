import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import t from 'tap';
import {
  bind,
  holdCwd,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  run,
  scratch,
  snapshot,
} from '../support/index.js';
import { againWithout, directory, inProcess, targetsUnder } from './helpers.js';
import { cleanupMountPoint, unmount } from 'mountwarden';

async function assertCleans(t, path) {
  await cleanupMountPoint(path);
  t.same([mountsUnder(path), existsSync(path)], [[], false], 'nothing is left');
}

t.test('unmounts one layer, and what is already gone is success', async (t) => {
  const dir = scratch(t);
  const path = mountTmpfs(mountTmpfs(`${dir}/volume`, { source: 'lower' }));
  await unmount(`${path}/`);
  t.same(
    mountsUnder(dir).map(({ source }) => source),
    ['lower'],
  );
  await unmount(path, { force: false });
  for (const gone of [path, `${dir}/missing`, `${dir}/missing/below`]) {
    await t.resolves(unmount(gone));
    await t.resolves(unmount(gone, { recursive: true }));
    await t.resolves(cleanupMountPoint(gone));
  }
  t.same(mountsUnder(dir), []);
});

t.test('a busy mount stays, unless it is detached', async (t) => {
  const path = mountTmpfs(`${scratch(t)}/volume`);
  writeFileSync(`${path}/file`, 'data');
  const { pid } = await holdCwd(t, path);
  const busy = { code: 'EBUSY', errno: -16, syscall: 'umount2', path };
  await t.rejects(unmount(path), busy);
  await t.rejects(unmount(path, { recursive: true }), busy);
  await t.rejects(cleanupMountPoint(path), busy);
  await unmount(path, { detach: true });
  t.same(mountsUnder(path), []);
  t.equal(readFileSync(`/proc/${pid}/cwd/file`, 'utf8'), 'data');
});

t.test('never follows a symlink in the last component', async (t) => {
  const dir = scratch(t);
  symlinkSync(mountTmpfs(`${dir}/volume`), `${dir}/link`);
  for (const path of [`${dir}/link`, `${dir}/link/`]) {
    await t.rejects(unmount(path), { code: 'ELOOP' });
    await t.rejects(unmount(path, { recursive: true, detach: true }), { code: 'ELOOP' });
    await t.rejects(cleanupMountPoint(path), { code: 'ELOOP' });
  }
  await t.rejects(unmount(`${dir}/link/.`), { code: 'EINVAL' });
  t.same(targetsUnder(dir), [`${dir}/volume`]);
  symlinkSync('.', `${dir}/here`);
  await unmount(`${dir}/here/volume`, { recursive: true });
  t.same(targetsUnder(dir), [], 'but follows those before it');
});

t.test('EINVAL for a locked mount is not taken for "not mounted"', async (t) => {
  const path = mountTmpfs(`${scratch(t)}/volume`);
  const message = await inProcess(
    (library, target) => library.unmount(target).catch((error) => error.message),
    [path],
    { wrapper: ['unshare', '-Urm'] },
  );
  t.match(message, /^EINVAL.*locked/);
});

t.test('clears nested, stacked and hidden mounts', async (t) => {
  const path = `${scratch(t)}/volume`;
  const build = () => {
    for (const below of ['', '/a/hidden', '/a', '/a', '/a/b', '', '/c']) mountTmpfs(path + below);
  };
  build();
  await t.rejects(unmount(path), { code: 'EBUSY' });
  await unmount(path, { recursive: true });
  t.same([mountsUnder(path), existsSync(path)], [[], true]);
  build();
  await assertCleans(t, path);
});

t.test('removes only an empty mount point', async (t) => {
  const dir = scratch(t);
  const planted = plantCanary(directory(`${dir}/full`));
  await t.rejects(cleanupMountPoint(mountTmpfs(`${dir}/full`)), { code: 'ENOTEMPTY' });
  t.strictSame(snapshot(`${dir}/full`), planted);
  for (const name of ['source', 'kept']) writeFileSync(`${dir}/${name}`, name);
  await assertCleans(t, bind(`${dir}/source`, `${dir}/empty`));
  await t.rejects(cleanupMountPoint(bind(`${dir}/source`, `${dir}/kept`)), { code: 'ENOTEMPTY' });
  t.equal(readFileSync(`${dir}/kept`, 'utf8'), 'kept');
});

t.test('clears 255 mounts that propagation has multiplied', async (t) => {
  const dir = scratch(t, { shared: true });
  const planted = plantCanary(directory(`${dir}/source`));
  for (let i = 0; i < 8; i++) bind(`${dir}/source`, `${dir}/volume`);
  t.equal(mountsUnder(dir).length, 255);
  await assertCleans(t, `${dir}/volume`);
  t.same(mountsUnder(dir), []);
  t.strictSame(snapshot(`${dir}/source`), planted);
});

t.test('clears the hidden copies that a self-bind gives each mount', async (t) => {
  const root = directory(`${scratch(t, { shared: true })}/root`);
  bind(root, root);
  mountTmpfs(`${mountTmpfs(`${root}/volume`)}/inner`);
  t.equal(mountsUnder(`${root}/volume`).length, 4);
  await assertCleans(t, `${root}/volume`);
  t.same(targetsUnder(root), [root]);
});

t.test('takes propagated copies along', async (t) => {
  const dir = scratch(t, { shared: true });
  const mirror = bind(directory(`${dir}/root`), `${dir}/mirror`);
  mountTmpfs(`${dir}/root/volume`);
  t.equal(mountsUnder(dir).length, 3);
  await assertCleans(t, `${dir}/root/volume`);
  t.same(targetsUnder(dir), [mirror]);
});

t.test('takes propagated copies along, with their submounts', async (t) => {
  const dir = scratch(t, { shared: true });
  const mirror = bind(directory(`${dir}/root`), `${dir}/mirror`);
  mountTmpfs(`${mountTmpfs(`${dir}/root/volume`)}/inner`);
  await assertCleans(t, `${dir}/root/volume`);
  t.same(targetsUnder(dir), [mirror]);
});

t.test("never lets an unmount travel to a bind's source", async (t) => {
  const dir = scratch(t, { shared: true });
  const source = mountTmpfs(`${dir}/source`);
  const planted = plantCanary(mountTmpfs(`${source}/disk`));
  const clearings = [cleanupMountPoint, (path) => unmount(path, { recursive: true, detach: true })];
  for (const clear of clearings) {
    await clear(bind(source, `${dir}/volume`, { recursive: true }));
    t.same(targetsUnder(dir), [source, `${source}/disk`]);
  }
  t.strictSame(snapshot(`${source}/disk`), planted);
});

t.test('finds mounts whose directory has been renamed', async (t) => {
  const dir = scratch(t);
  mountTmpfs(`${mountTmpfs(`${dir}/old/volume`)}/inner`);
  await unmount(`${dir}/elsewhere`, { recursive: true });
  run('mv', [`${dir}/old`, `${dir}/new`]);
  await assertCleans(t, `${dir}/new/volume`);
});

againWithout(t, import.meta.filename);
