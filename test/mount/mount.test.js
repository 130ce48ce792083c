import { readFileSync, statSync, statfsSync, symlinkSync, writeFileSync } from 'node:fs';
import t from 'tap';
import {
  disk,
  isMounted,
  mountTmpfs,
  mountsUnder,
  needsRoot,
  scratch,
  umount,
} from '../support/index.js';
import { againWithout, directory, inProcess, targetsUnder, topAt } from './helpers.js';
import { bindMount, mount, probeMount, removeTree, unmount } from 'mountwarden';

t.test('options become flags and data, and those for userspace go no further', async (t) => {
  const target = directory(`${scratch(t)}/target`);
  // tmpfs rejects any option that it doesn't know.
  const userspace = ['defaults', 'nofail', '_netdev', 'noauto', 'x-systemd.automount', 'comment=a'];
  const options = ['ro', 'nosuid,noexec', 'size=1m', 'mode=710', 'noatime', 'rw', ...userspace];
  await mount({ source: 'named', target, type: 'tmpfs', options: [...options, 'shared'] });
  t.match(topAt(target), { source: 'named', type: 'tmpfs', propagation: [/^shared:/] });
  t.same(topAt(target).options, ['rw', 'nosuid', 'noexec', 'noatime']);
  t.equal(statSync(target).mode & 0o777, 0o710);
  t.equal(statfsSync(target).blocks * statfsSync(target).bsize, 2 ** 20);
});

t.test('X-mount.mkdir makes a missing target, with its parents', async (t) => {
  const dir = scratch(t);
  const modeOf = (path) => statSync(`${dir}/${path}`).mode & 0o777;
  const tmpfs = (path, option = 'X-mount.mkdir') =>
    mount({ target: `${dir}/${path}`, type: 'tmpfs', options: [option] });
  await tmpfs('new');
  await tmpfs('a/b/deep/', 'X-mount.mkdir=0710');
  await mount({ source: `${dir}/new`, target: `${dir}/c/bind`, options: ['bind,X-mount.mkdir'] });
  directory(`${dir}/present`);
  await tmpfs('present');
  const made = ['a/b/deep', 'c/bind', 'new', 'present'].map((path) => `${dir}/${path}`);
  t.same(targetsUnder(dir), made, 'each is mounted once');
  t.same(['a', 'a/b', 'c'].map(modeOf), [0o710, 0o710, 0o755]);

  await tmpfs('d/./e/../f');
  t.same(targetsUnder(`${dir}/d`), [`${dir}/d/f`], 'dots are walked as `mkdir -p` walks them');

  symlinkSync('nowhere', `${dir}/dangling`);
  await t.rejects(tmpfs('dangling/below'), { code: 'ENOENT' });
  await t.rejects(tmpfs('other', 'X-mount.mkdir=rwx'), TypeError);
  await t.rejects(tmpfs('other', 'nosuid'), { code: 'ENOENT' }, 'only when asked');
});

t.test('remounts, moves and changes propagation', async (t) => {
  const dir = scratch(t);
  const target = mountTmpfs(`${dir}/a`, { options: ['nosuid', 'strictatime', 'size=1m'] });
  await mount({ target, options: ['remount', 'size=2m', 'nodev'] });
  t.same(topAt(target).options, ['rw', 'nosuid', 'nodev'], 'keeps the flags left out');
  t.ok(topAt(target).superOptions.includes('size=2048k'));
  await mount({ target, options: ['remount', 'bind', 'ro'] });
  t.match(topAt(target), { options: ['ro', 'nosuid', 'nodev'], superOptions: ['rw'] });
  await mount({ target, options: ['unbindable'] });
  t.same(topAt(target).propagation, ['unbindable']);
  await mount({ source: target, target: directory(`${dir}/b`), options: ['move'] });
  t.same(targetsUnder(dir), [`${dir}/b`]);
  await t.rejects(mount({ target, options: ['remount'] }), {
    code: 'EINVAL',
    message: /nothing is/,
  });
});

t.test('mounts a disk', needsRoot('loop devices'), async (t) => {
  const { device, image } = disk(t);
  const target = directory(`${scratch(t)}/target`);
  await t.rejects(mount({ source: image, target, type: 'ext4' }), {
    code: 'ENOTBLK',
    message: /loop/,
  });
  await mount({ source: device, target, type: 'ext4', options: ['errors=remount-ro'] });
  t.match(topAt(target), { source: device, superOptions: ['rw', 'errors=remount-ro'] });
});

t.test('a read-only bind is read-only throughout, and keeps the flags of its source', async (t) => {
  const dir = scratch(t);
  const source = mountTmpfs(`${dir}/source`, { options: ['nosuid', 'nodev', 'noexec'] });
  mountTmpfs(`${source}/sub`, { options: ['noatime'] });
  const [deep, flat, classic] = ['deep', 'flat', 'classic'].map((name) =>
    directory(`${dir}/${name}`),
  );
  await bindMount({ source, target: deep, readOnly: true, recursive: true });
  await bindMount({ source, target: flat, readOnly: true });
  await mount({ source, target: classic, options: ['bind', 'ro'] });
  for (const target of [deep, flat, classic]) {
    t.same(topAt(target).options, ['ro', 'nosuid', 'nodev', 'noexec', 'relatime']);
    t.throws(() => writeFileSync(`${target}/file`, ''), { code: 'EROFS' });
  }
  t.same(topAt(`${deep}/sub`).options, ['ro', 'noatime']);
  t.notOk(isMounted(`${flat}/sub`));
  writeFileSync(`${source}/sub/file`, 'the source stays writable');
  t.equal(readFileSync(`${deep}/sub/file`, 'utf8'), 'the source stays writable');
});

t.test('binds a file', async (t) => {
  const dir = scratch(t);
  writeFileSync(`${dir}/source`, 'content');
  writeFileSync(`${dir}/target`, '');
  await bindMount({ source: `${dir}/source`, target: `${dir}/target`, readOnly: true });
  t.equal(readFileSync(`${dir}/target`, 'utf8'), 'content');
  t.throws(() => writeFileSync(`${dir}/target`, ''), { code: 'EROFS' });
});

t.test('a bind receives mounts from its source and sends nothing back, unless asked', async (t) => {
  const dir = scratch(t, { shared: true });
  const source = mountTmpfs(`${dir}/source`);
  mountTmpfs(`${source}/old`);
  const bindAt = async (name, propagation) => {
    const target = directory(`${dir}/${name}`);
    await bindMount({ source, target, recursive: true, propagation });
    return target;
  };
  const [plain, apart, peer] = [
    await bindAt('plain'),
    await bindAt('apart', 'rprivate'),
    await bindAt('peer', 'rshared'),
  ];
  mountTmpfs(`${source}/new`);
  t.same(
    [plain, apart, peer].map((path) => isMounted(`${path}/new`)),
    [true, false, true],
  );
  umount(`${plain}/old`);
  t.ok(isMounted(`${source}/old`));
  umount(`${peer}/old`);
  t.notOk(isMounted(`${source}/old`));
});

t.test('a bind that fails leaves nothing mounted', async (t) => {
  const dir = scratch(t);
  const source = mountTmpfs(`${dir}/source`, { options: ['nosuid'] });
  const target = directory(`${dir}/target`);
  const missing = `${dir}/missing`;
  writeFileSync(`${dir}/file`, '');
  await t.rejects(bindMount({ source: missing, target }), { code: 'ENOENT', path: missing });
  await t.rejects(bindMount({ source, target: missing }), { code: 'ENOENT', path: missing });
  await t.rejects(bindMount({ source, target: `${dir}/file` }), { message: /only on a directory/ });
  t.same(targetsUnder(dir), [source]);

  // A less privileged namespace may bind, but not lift nosuid. So the second step fails.
  const outcome = await inProcess(
    async (library, request, under) => {
      const { code } = await library.mount(request).catch((error) => error);
      return [code, (await library.listMounts({ under })).map((entry) => entry.target)];
    },
    [{ source, target, options: ['bind', 'ro', 'suid'] }, dir],
    { wrapper: ['unshare', '-Urm'] },
  );
  t.same(outcome, ['EPERM', [source]]);
});

t.test('errors name the call and the cause, and mask passwords', async (t) => {
  const target = directory(`${scratch(t)}/target`);
  const options = ['user=me%hunter2', 'size=1m,password=hunter2,hunter2', 'secret=hunter2'];
  const source = 'scheme://me:hunter2:hunter2@share';
  const error = await mount({ source, target, type: 'tmpfs', options }).catch((thrown) => thrown);
  t.match(error, { code: 'EINVAL', errno: -22, syscall: 'mount', path: target });
  t.match(error.message, 'size=1m,password=***');
  t.notMatch(`${error.message} ${error.stack} ${JSON.stringify(error)}`, 'hunter2');
  await t.rejects(mount({ target, type: 'nonesuch' }), {
    code: 'ENODEV',
    message: /does not know/,
  });
  await t.rejects(mount({ target, type: 'tmpfs', options: ['a'.repeat(5000)] }), { code: 'E2BIG' });
  t.same(mountsUnder(target), []);
});

t.test('says what to do without CAP_SYS_ADMIN, where queries still work', async (t) => {
  const dir = scratch(t);
  const { failures, listed } = await inProcess(
    async (library, source, target) => {
      const attempts = [
        () => library.mount({ target, type: 'tmpfs' }),
        () => library.bindMount({ source, target }),
        () => library.unmount(source),
        () => library.cleanupMountPoint(source),
        async () => library.createMounter({ mountNamespace: '/proc/self/ns/mnt' }),
      ];
      return {
        failures: await Promise.all(attempts.map((each) => each().catch((error) => error.message))),
        listed: (await library.listMounts({ under: source })).length,
      };
    },
    [mountTmpfs(`${dir}/source`), directory(`${dir}/target`)],
    { wrapper: ['setpriv', '--bounding-set=-sys_admin', '--inh-caps=-sys_admin'] },
  );
  for (const message of failures) t.match(message, /^EPERM.*needs CAP_SYS_ADMIN: run as root/);
  t.equal(listed, 1);
});

t.test('a helper process never makes another call find its mount busy', async (t) => {
  const dir = scratch(t);
  const cycle = async (target) => {
    for (let i = 0; i < 20; i++) {
      await mount({ target, type: 'tmpfs' });
      await probeMount(target, { timeoutMs: 60_000 });
      await removeTree(`${target}/missing`);
      await mount({ target, options: ['private'] });
      await unmount(target);
    }
  };
  await Promise.all(Array.from({ length: 8 }, (_, i) => cycle(directory(`${dir}/${i}`))));
  t.same(mountsUnder(dir), []);
});

againWithout(t, import.meta.filename);
