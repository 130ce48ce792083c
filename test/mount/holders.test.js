import { spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import t from 'tap';
import {
  bind,
  cleanUp,
  deadMount,
  disk,
  fuseServer,
  holdChroot,
  holdCwd,
  holdInContainer,
  holdMapping,
  holdNamespaceCopy,
  holdOpenFile,
  hungMount,
  mountTmpfs,
  needsRoot,
  run,
  scratch,
} from '../support/index.js';
import { startChild } from '../support/processes.js';
import { findHolders } from 'mountwarden';

const summary = async (path) =>
  (await findHolders(path)).holders.map(({ pid, how, path: held }) => [pid, how, held]);

function volume(t, options) {
  const path = mountTmpfs(`${scratch(t, options)}/volume`);
  writeFileSync(`${path}/file`, 'data');
  return path;
}

t.test('names each way in which a process holds a mount', async (t) => {
  const path = volume(t);
  t.same(await summary(path), []);
  for (const [hold, how, held] of [
    [holdOpenFile, 'open file', `${path}/file`],
    [holdCwd, 'working directory', path],
    [holdChroot, 'root directory', path],
    [holdMapping, 'mapped file', `${path}/file`],
  ]) {
    const { pid, release } = await hold(t, held);
    t.match((await findHolders(path)).holders, [{ pid, command: 'perl' }]);
    t.same(await summary(path), [[pid, how, held]], how);
    await release();
  }
  copyFileSync('/bin/cat', `${path}/cat`);
  const child = spawn(`${path}/cat`);
  cleanUp(t, () => child.kill());
  child.stdin.write('started');
  await once(child.stdout, 'data');
  t.same(await summary(path), [[child.pid, 'executable', `${path}/cat`]]);
});

t.test('covers submounts, deleted files, odd names and symlinks', async (t) => {
  const path = volume(t);
  const file = `${mountTmpfs(`${path}/in ner`)}/new\nline`;
  writeFileSync(file, 'data');
  const opener = await holdOpenFile(t, file);
  const mapper = await holdMapping(t, file);
  rmSync(file);
  symlinkSync(path, `${path}-link`);
  const expected = [
    [opener.pid, 'open file', file],
    [mapper.pid, 'mapped file', file],
  ].toSorted((a, b) => a[0] - b[0]);
  t.same(await summary(`${path}-link/`), expected);
  t.same(await summary(file), expected, 'by the name that it had');
});

t.test('a bind or a plain path lists only its own users', async (t) => {
  const path = volume(t);
  for (const name of ['shared', 'shared-not']) mkdirSync(`${path}/${name}`);
  const bound = bind(`${path}/shared`, `${scratch(t)}/bound`);
  const elsewhere = await holdOpenFile(t, `${path}/file`);
  await holdCwd(t, `${path}/shared-not`);
  const direct = await holdCwd(t, `${path}/shared`);
  t.same(await summary(bound), []);
  await direct.release();
  const { pid } = await holdCwd(t, bound);
  t.same(await summary(bound), [[pid, 'working directory', bound]]);
  t.same(await summary(`${path}/shared`), [[pid, 'working directory', bound]]);
  t.same(await summary(`${path}/file`), [[elsewhere.pid, 'open file', `${path}/file`]]);
});

t.test('finds copies in other mount namespaces', async (t) => {
  const path = volume(t);
  const copy = await holdNamespaceCopy(t);
  t.same(await summary(path), [[copy.pid, 'mount namespace', path]]);
  await copy.release();
  mkdirSync(`${path}/sub`);
  const container = await holdInContainer(t, `${path}/sub`);
  t.same(await summary(path), [[container.pid, 'mount namespace', '/data']]);
  t.same(await summary(`${path}/sub`), [[container.pid, 'mount namespace', '/data']]);
});

t.test('a copy that our unmount would take along counts only while it is used', async (t) => {
  const path = volume(t, { shared: true });
  const inSlave = (directory) =>
    startChild(t, [
      'unshare',
      '-m',
      '--propagation=slave',
      'sh',
      '-c',
      'cd "$0"; echo; read _',
      directory,
    ]);
  await inSlave('/');
  t.same(await summary(path), []);
  const { child } = await inSlave(path);
  t.same(await summary(path), [[child.pid, 'working directory', path]]);
});

t.test('finds a thread with descriptors and a directory of its own', async (t) => {
  const path = volume(t);
  const unshare = { x64: 272, arm64: 97 }[process.arch];
  const script = `use threads; threads->create(sub {
    syscall(${unshare}, 0x600) == 0 and chdir $ARGV[0] and open F, "<", "file" or die $!;
    syswrite STDOUT, "ready"; <STDIN> })->join`;
  const { child } = await startChild(t, ['perl', '-e', script, path]);
  t.same(await summary(path), [
    [child.pid, 'working directory', path],
    [child.pid, 'open file', `${path}/file`],
  ]);
});

t.test('finds an overlay on top of it', needsRoot('overlayfs'), async (t) => {
  const path = volume(t);
  const dir = scratch(t);
  for (const name of ['other', 'merged']) mkdirSync(`${dir}/${name}`);
  run('mount', ['-t', 'overlay', '-o', `lowerdir=${dir}/other:${path}`, 'none', `${dir}/merged`]);
  t.same((await findHolders(path)).holders, [
    { pid: 0, command: `overlay at ${dir}/merged`, how: 'overlay', path },
  ]);
});

t.test('finds a loop device backed by a file in it', needsRoot('loop devices'), async (t) => {
  const { device, image } = disk(t, { type: 'blank' });
  const expected = [{ pid: 0, command: device, how: 'loop device', path: image }];
  t.same((await findHolders(`${image.replace(/\/s\/[^/]+$/, '')}`)).holders, expected);
  t.same((await findHolders(image)).holders, expected);
});

t.test('asks no filesystem that a process holds', needsRoot('FUSE'), async (t) => {
  const dir = scratch(t);
  const server = await fuseServer(t, `${dir}/served`);
  const { pid } = await holdCwd(t, `${dir}/served/a`);
  hungMount(t, `${dir}/hung`);
  deadMount(t, `${dir}/dead`);
  await server.silence();
  const expected = [[pid, 'working directory', `${dir}/served/a`]];
  t.same(await summary(dir), expected);
  t.same(await summary(`${dir}/served`), expected);
  t.same(await summary(`${dir}/hung`), []);
  t.same(await summary(`${dir}/dead/below`), []);
  t.equal(server.swallowed(), 0);
});

t.test(
  'its view is complete exactly when every process can be seen',
  needsRoot('all of /proc'),
  async (t) => {
    const isFirst = readlinkSync('/proc/self/ns/pid') === 'pid:[4026531836]';
    // A security module can close a process even to root.
    const isOpen = (pid) => {
      try {
        return Boolean(readlinkSync(`/proc/${pid}/ns/mnt`));
      } catch (error) {
        return error.code !== 'EACCES' || !existsSync(`/proc/${pid}`);
      }
    };
    const seesAll = isFirst && readdirSync('/proc').filter(Number).every(isOpen);
    t.equal((await findHolders(volume(t))).complete, seesAll);
  },
);

t.test('says when its view is incomplete', async (t) => {
  const path = volume(t);
  t.same(await findHolders(path, { timeoutMs: 0 }), { holders: [], complete: false }, 'deadline');
  const script = `console.log((await (await import('mountwarden')).findHolders('/tmp')).complete)`;
  const node = [process.execPath, '--input-type=module', '-e', script];
  t.equal(run('unshare', ['--pid', '--fork', '--mount-proc', ...node]), 'false\n', 'pid namespace');
  t.equal(run('unshare', ['--user', ...node]), 'false\n', 'permission');
});
