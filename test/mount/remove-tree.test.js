import {
  existsSync,
  readFileSync,
  readdirSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import t from 'tap';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { enter, open } from '../../dist/mount/steps.js';
import {
  bind,
  eventually,
  fuseServer,
  mountTmpfs,
  needsRoot,
  plantCanary,
  run,
  scratch,
  snapshot,
} from '../support/index.js';
import { startChild } from '../support/processes.js';
import { againWithout, directory, inProcess } from './helpers.js';
import { removeTree } from 'mountwarden';

function withOutside(t, options) {
  const dir = scratch(t, options);
  const outside = directory(`${dir}/outside`);
  const planted = plantCanary(outside);
  const assertIntact = () => t.strictSame(snapshot(outside), planted, 'the outside is intact');
  return { dir, tree: directory(`${dir}/tree`), outside, assertIntact };
}

t.test('removes every kind of file, and follows no symlink', async (t) => {
  const { dir, tree, outside, assertIntact } = withOutside(t, { disk: true });
  symlinkSync(outside, `${directory(`${tree}/a/b`)}/link`);
  run('mkfifo', [`${tree}/fifo`]);
  writeFileSync(Buffer.concat([Buffer.from(`${tree}/a/`), Buffer.from([0xff, 0x0a])]), '');
  for (let i = 0; i < 1500; i++) writeFileSync(`${tree}/${'long'.repeat(10)}${i}`, '');
  symlinkSync(outside, `${dir}/link`);
  writeFileSync(`${dir}/file`, '');
  for (const name of ['tree', 'link/', 'file', 'missing', 'missing/below']) {
    await removeTree(`${dir}/${name}`);
  }
  t.same(readdirSync(dir), ['outside']);
  assertIntact();
});

t.test('refuses a path that does not end in a name', async (t) => {
  const { outside, assertIntact } = withOutside(t);
  for (const end of ['/.', '/..', '/./'])
    await t.rejects(removeTree(outside + end), { code: 'EINVAL' });
  assertIntact();
});

t.test('stops at a mount, names it, and removes the rest', async (t) => {
  const { dir, outside, assertIntact } = withOutside(t);
  writeFileSync(`${dir}/file`, 'data');
  const mounts = {
    tmpfs: (path) => writeFileSync(`${mountTmpfs(path)}/file`, 'data'),
    'same-filesystem bind': (path) => bind(outside, path),
    'file bind': (path) => bind(`${dir}/file`, path),
  };
  for (const [name, mountAt] of Object.entries(mounts)) {
    const path = `${dir}/${name}/a/mount`;
    mountAt(path);
    writeFileSync(`${directory(`${dir}/${name}/b`)}/junk`, '');
    await t.rejects(removeTree(`${dir}/${name}`), { code: 'EXDEV', path }, name);
    await t.rejects(removeTree(path), { code: 'EXDEV', path }, `${name}, named directly`);
    t.same(readdirSync(`${dir}/${name}`), ['a']);
  }
  for (const file of ['tmpfs/a/mount/file', 'file bind/a/mount']) {
    t.equal(readFileSync(`${dir}/${file}`, 'utf8'), 'data');
  }
  assertIntact();
});

t.test('removes 10,000 levels with few descriptors', async (t) => {
  const { tree } = withOutside(t);
  const dig = 'for (1..10000) { mkdir "a"; mkdir "d"; open F, ">f"; chdir "d" or die $! }';
  run('perl', ['-e', dig], { cwd: tree });
  const remove = (library, path) => library.removeTree(path).then(() => 'done');
  t.equal(await inProcess(remove, [tree], { wrapper: ['prlimit', '--nofile=64'] }), 'done');
  t.notOk(existsSync(tree));
});

t.test('stays inside while a process swaps directories for symlinks', async (t) => {
  const { dir, tree, outside, assertIntact } = withOutside(t);
  // Deep enough that the walk has to climb back through "..", out of a directory that has moved.
  const race = `my ($tree, $outside, $spare) = @ARGV; my $deep = $tree . "/d" x 20;
    syswrite STDOUT, "ready";
    for (my $n = 0;; $n++) {
      mkdir $tree . "/d" x $_ for 0..24;
      for my $path ("$tree/d", $deep) {
        rename $path, "$spare/$n"; symlink $outside, $path;
        select undef, undef, undef, 0.0001;
        unlink $path; rename "$spare/$n", $path;
      }
    }`;
  const spare = directory(`${dir}/spare`);
  writeFileSync(`${spare}/neighbour`, 'data');
  const { stop } = await startChild(t, ['perl', '-e', race, tree, outside, spare]);
  for (let round = 0; round < 300; round++) {
    await removeTree(tree).catch((error) => {
      if (!['ENOTEMPTY', 'EAGAIN', 'EISDIR'].includes(error.code)) throw error;
    });
  }
  await stop();
  await removeTree(tree);
  t.notOk(existsSync(tree));
  t.equal(readFileSync(`${spare}/neighbour`, 'utf8'), 'data');
  assertIntact();
});

t.test('takes no rename for a mount', needsRoot('FUSE'), async (t) => {
  const { dir, tree } = withOutside(t);
  const enterTree = (path) =>
    MountNamespace.own.run([open(tree), enter(path, { crossMounts: true })]);
  // The server holds the lookup up while its directory leaves the tree.
  const server = await fuseServer(t, `${tree}/moving/served`);
  await server.silence();
  const lookup = t.rejects(enterTree('moving/served/a'), { code: 'ENOENT' });
  await eventually(() => server.swallowed() > 0);
  renameSync(`${tree}/moving`, `${dir}/moved`);
  await server.resume();
  await lookup;
  await t.rejects(enterTree('../outside'), { code: 'EXDEV' });
});

t.test('an aborted signal removes nothing', async (t) => {
  const { outside, assertIntact } = withOutside(t);
  await t.rejects(removeTree(outside, { signal: AbortSignal.abort() }), { name: 'AbortError' });
  assertIntact();
});

againWithout(t, import.meta.filename);
