import { mkdirSync, rmdirSync, symlinkSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { bind, findmnt, mountTmpfs, mountsUnder, run, scratch } from '../support/index.js';
import { againWithout, directory } from './helpers.js';
import * as library from 'mountwarden';

const { isMountPoint, isMountPointSync, listMounts, listMountsSync, mountRefs } = library;
const targetsOf = (entries) => entries.map(({ target }) => target).toSorted();

t.test('tells mount points from everything else', async (t) => {
  const dir = scratch(t);
  writeFileSync(`${dir}/file`, '');
  symlinkSync(mountTmpfs(`${dir}/tmpfs`), `${dir}/link`);
  symlinkSync('nowhere', `${dir}/dangling`);
  symlinkSync('loop', `${dir}/loop`);
  const states = [
    ['/', 'mounted'],
    [`${dir}/tmpfs/`, 'mounted'],
    [`${dir}/link`, 'mounted'],
    [bind(directory(`${dir}/plain`), `${dir}/same-filesystem`), 'mounted'],
    [bind(`${dir}/file`, `${dir}/file-bind`), 'mounted'],
    [`${directory(`${dir}/tmpfs/inside`)}/..`, 'mounted'],
    [`${dir}/tmpfs/inside`, 'not-mounted'],
    [`${dir}/plain`, 'not-mounted'],
    [`${dir}/file`, 'not-mounted'],
    [`${dir}/missing`, 'missing'],
    [`${dir}/dangling`, 'missing'],
    [`${dir}/file/below`, 'missing'],
  ];
  for (const [path, state] of states) {
    const probed = await library.probeMount(path, { timeoutMs: 60_000 });
    const isMounted = state === 'mounted';
    t.same(
      [probed, await isMountPoint(path), isMountPointSync(path)],
      [state, isMounted, isMounted],
      path,
    );
  }
  const loop = { code: 'ELOOP', errno: -40, syscall: 'statx', path: `${dir}/loop` };
  await t.rejects(isMountPoint(`${dir}/loop`), loop);
  t.throws(() => isMountPointSync(`${dir}/loop`), loop);
  t.throws(() => isMountPointSync('/a'.repeat(3000)), { code: 'ENAMETOOLONG' });
});

t.test('a relative path starts from the working directory', async (t) => {
  const dir = scratch(t);
  mountTmpfs(`${dir}/volume`);
  const before = process.cwd();
  t.teardown(() => process.chdir(before));
  process.chdir(dir);
  t.same([await isMountPoint('volume'), isMountPointSync('volume')], [true, true]);
  t.same(targetsOf(await listMounts({ under: '.' })), [`${dir}/volume`]);
});

t.test('the table agrees with findmnt, odd names included', async (t) => {
  const dir = scratch(t, { shared: true });
  const names = ['a b', 'tab\t', 'new\nline', 'back\\040slash', '#', '"é😀"', 'x (deleted)', '-'];
  for (const name of names) mountTmpfs(`${dir}/${name}`, { source: name.replace(/^-$/, 'a - b') });
  bind(directory(`${dir}/a b/sub dir`), `${dir}/bound`, { readOnly: true });
  const columns = 'ID,PARENT,MAJ:MIN,FSROOT,TARGET,FSTYPE,VFS-OPTIONS,OPT-FIELDS';
  // Deleting a mount point elsewhere takes our copy along, so other tests' mounts are left out.
  const isStable = ({ target }) => target.startsWith(dir) || !target.includes('/mw-');
  const expected = findmnt(columns).filter(isStable).map(Object.values);
  const asRow = (entry) => [
    entry.id,
    entry.parentId,
    `${entry.major}:${entry.minor}`,
    entry.root,
    entry.target,
    entry.type,
    entry.options.join(','),
    entry.propagation.join(' ') || null,
  ];
  t.same((await listMounts()).filter(isStable).map(asRow), expected);
  t.strictSame(listMountsSync(), await listMounts());

  const byId = (entries) => entries.toSorted((a, b) => a.id - b.id);
  const under = byId(await listMounts({ under: dir }));
  t.equal(under.length, names.length + 1);
  t.strictSame(under, byId(listMountsSync({ under: dir })));
  t.same(
    under.map(({ source }) => source),
    byId(mountsUnder(dir)).map(({ source }) => source),
  );
});

t.test('`under` follows symlinks and stops at whole names', async (t) => {
  const dir = scratch(t);
  for (const name of ['a', 'a', 'a/b', 'a-b', 'a0', 'ab']) mountTmpfs(`${dir}/${name}`);
  symlinkSync('a', `${dir}/link`);
  for (const list of [listMounts, listMountsSync]) {
    t.same(targetsOf(await list({ under: `${dir}/link/` })), [
      `${dir}/a`,
      `${dir}/a`,
      `${dir}/a/b`,
    ]);
    t.same(await list({ under: `${dir}/missing` }), []);
  }
  (await listMounts({ under: `${dir}/ab` }))[0].options.length = 0;
  t.match(await listMounts({ under: `${dir}/ab` }), [{ options: ['rw'] }], 'entries are copies');
});

t.test('marks a bind whose source was deleted', async (t) => {
  const dir = scratch(t);
  bind(directory(`${dir}/source`), `${dir}/bound`);
  t.match(await listMounts({ under: dir }), [{ root: /\/source$/, deleted: false }]);
  rmdirSync(`${dir}/source`);
  t.match(await listMounts({ under: dir }), [{ root: /\/source$/, deleted: true }]);
});

t.test('mountRefs gives other mounts of the directory or of one below it', async (t) => {
  const dir = scratch(t);
  const disk = mountTmpfs(`${dir}/disk`);
  const whole = bind(disk, `${dir}/whole`);
  const data = bind(directory(`${disk}/data`), `${dir}/data`);
  const deep = bind(directory(`${disk}/data/deep`), `${dir}/deep`);
  const other = bind(directory(`${disk}/database`), `${dir}/other`);
  t.same(targetsOf(await mountRefs(disk)), [data, deep, other, whole]);
  t.same(targetsOf(await mountRefs(`${disk}/data`)), [data, deep]);
  t.same(targetsOf(await mountRefs(data)), [deep]);
  t.same(await mountRefs(`${dir}/missing`), []);
  run('mv', [`${disk}/database`, `${disk}/data/base`]);
  t.same(targetsOf(await mountRefs(data)), [deep, other], 'after a rename');
});

t.test('bytes that are not UTF-8 survive from a listing back into unmount', async (t) => {
  const dir = scratch(t);
  const raw = Buffer.from([0xff, 0x2d, 0xc3, 0x2d, 0xed, 0xb2, 0x80, 0xef, 0xbf, 0xbd]);
  const path = Buffer.concat([Buffer.from(`${dir}/`), raw]);
  mkdirSync(path);
  symlinkSync(path, `${dir}/link`);
  run('mount', ['-n', '-t', 'tmpfs', 'odd', `${dir}/link`]);
  const [{ target }] = await listMounts({ under: dir });
  t.equal(target, `${dir}/\udcff-\udcc3-\udced\udcb2\udc80\ufffd`);
  t.equal(listMountsSync({ under: target })[0].target, target);
  t.same([isMountPointSync(target), await isMountPoint(target)], [true, true]);
  await library.unmount(target);
  t.same(mountsUnder(dir), []);
});

againWithout(t, import.meta.filename);
