import { statSync, writeFileSync } from 'node:fs';
import t from 'tap';
import {
  bind,
  disk,
  holdCwd,
  holdInContainer,
  holdMapping,
  holdNamespaceCopy,
  holdOpenFile,
  mountTmpfs,
  mountsUnder,
  needsRoot,
  scratch,
  umount,
} from '../support/index.js';
import { againWithout, directory } from './helpers.js';
import {
  describeHolders,
  findBindsOf,
  findHoldersOfDevice,
  findHoldersOfMounts,
} from '../../dist/mount/holders.js';
import { workloadOf } from '../../dist/mount/holders/holder.js';
import { scanProcesses } from '../../dist/mount/holders/scan.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { listMounts } from 'mountwarden';

const LOOP = needsRoot('loop devices');
const summary = ({ holders }) =>
  holders.map(({ pid, how, unconfirmed }) => [pid, how, ...(unconfirmed ? ['?'] : [])]);

function numberOf(device) {
  const { rdev } = statSync(device);
  return { major: (rdev >> 8) & 0xfff, minor: (rdev & 0xff) | ((rdev >> 12) & 0xfff00) };
}
const usersOf = async (device, namespace = MountNamespace.own) =>
  summary(await findHoldersOfDevice(namespace, numberOf(device)));

for (const type of ['ext4', 'btrfs']) {
  t.test(`finds the users of a ${type} disk that has left the table`, LOOP, async (t) => {
    const path = `${scratch(t)}/disk`;
    const { device, mount } = disk(t, { type, at: path });
    writeFileSync(`${path}/file`, 'data');
    const copy = await holdNamespaceCopy(t);
    umount(path);
    // Other programs' files on detached mounts may be suspected, but never beside a sure holder.
    t.same(await usersOf(device), [[copy.pid, 'mount namespace']]);
    await copy.release();

    for (const [hold, how] of [
      [holdOpenFile, 'open file'],
      [holdMapping, 'mapped file'],
    ]) {
      const { pid, release } = await hold(t, `${mount(path)}/file`);
      await MountNamespace.own.index.current();
      umount(path, { lazy: true });
      t.same(await usersOf(device), [[pid, how]]);
      await release();
    }
  });
}

for (const type of ['ext4', 'btrfs']) {
  const doubt = type === 'btrfs' ? ['?'] : [];
  t.test(`finds the users of a ${type} mount that it never saw`, LOOP, async (t) => {
    const path = `${scratch(t)}/disk`;
    const { device } = disk(t, { type, at: path });
    const reader = await holdOpenFile(t, `${path}/file`, { write: true });
    const sitter = await holdCwd(t, path);
    umount(path, { lazy: true });
    const latecomer = new MountNamespace(null);
    t.teardown(() => latecomer.release());
    const users = await usersOf(device, latecomer);
    const foundAs = ({ pid }) => users.filter(([each]) => each === pid).map(([, ...rest]) => rest);
    t.same(foundAs(reader), [['open file', ...doubt]]);
    t.same(foundAs(sitter), [['working directory', ...doubt]]);
  });
}

t.test('finds a device that is opened raw, through a bind too', LOOP, async (t) => {
  const { device } = disk(t, { type: 'blank' });
  for (const path of [device, bind(device, `${scratch(t)}/node`)]) {
    const { pid, release } = await holdOpenFile(t, path);
    t.same(
      (await usersOf(device)).filter(([each]) => each === pid),
      [[pid, 'open device']],
    );
    await release();
  }
});

t.test('finds the holders of a mount that another covers', async (t) => {
  const path = mountTmpfs(`${scratch(t)}/volume`);
  const [lower] = await listMounts({ under: path });
  const { pid } = await holdOpenFile(t, `${path}/file`, { write: true });
  await holdOpenFile(t, `${mountTmpfs(path)}/file`, { write: true });
  t.equal(mountsUnder(path).length, 2);
  const report = await findHoldersOfMounts(MountNamespace.own, [lower]);
  t.equal(describeHolders(report.holders), `perl (pid ${pid}, open file)`);
});

t.test('finds containers that have a directory bound', async (t) => {
  const path = mountTmpfs(`${scratch(t)}/volume`);
  const [filesystem] = await listMounts({ under: path });
  const find = async (root, ignore = () => false, namespace = MountNamespace.own) =>
    summary(await findBindsOf(namespace, { ...filesystem, root }, ignore));
  bind(directory(`${path}/cache/sub`), `${path}/ours`);
  t.same(await find('/cache'), [], 'our own binds do not count');
  const { pid, namespace, release } = await holdInContainer(t, `${path}/cache/sub`);
  t.same(await find('/cache'), [[pid, 'mount namespace']]);
  t.same([await find('/cach'), await find('/cache/sub/deeper')], [[], []]);
  t.same(await find('/cache', (target) => target === '/data'), []);
  const joined = MountNamespace.acquire(namespace);
  t.same(
    await find('/cache', undefined, joined),
    [],
    "both its namespace and the process's are ours",
  );
  joined.release();
  await release();
  t.same(await find('/cache'), []);
});

t.test('callers share a scan, but not one that has begun', async (t) => {
  const together = Array.from({ length: 100 }, () => scanProcesses(MountNamespace.own));
  await Promise.resolve();
  const later = scanProcesses(MountNamespace.own);
  t.equal(new Set(await Promise.all(together)).size, 1);
  t.ok((await later) !== (await together[0]));
});

t.test('reads the pod and the container from a cgroup', async (t) => {
  const podUid = '0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0';
  const containerId = 'ab12'.repeat(16);
  const slice = `kubepods-burstable-pod${podUid.replaceAll('-', '_')}.slice`;
  for (const cgroups of [
    `5:cpu,cpuacct:/kubepods/burstable/pod${podUid}/${containerId}\n0::/\n`,
    `0::/kubepods.slice/kubepods-burstable.slice/${slice}/cri-containerd-${containerId}.scope\n`,
    `0::/../../${slice}/crio-${containerId}.scope/container\n`,
    `1:name=systemd:/system.slice/containerd.service/${slice}:cri-containerd:${containerId}\n`,
    `0::/docker/${'0'.repeat(64)}/kubepods/pod${podUid}/${containerId}\n`,
  ]) {
    t.strictSame(workloadOf(cgroups), { podUid, containerId }, cgroups.trim());
  }
  t.strictSame(workloadOf(`0::/system.slice/docker-${containerId}.scope\n`), { containerId });
  t.strictSame(workloadOf('0::/user.slice/podcast.service\n'), {});
});

t.test('describes holders briefly', async (t) => {
  const holders = [1, 2, 3, 4].map((pid) => ({
    pid,
    command: 'sh',
    how: 'open file',
    unconfirmed: pid === 2,
  }));
  t.equal(
    describeHolders([{ pid: 0, command: '/dev/loop3', how: 'loop device' }, ...holders]),
    '/dev/loop3 (loop device), sh (pid 1, open file), perhaps sh (pid 2, open file) and 2 more',
  );
});

againWithout(t, import.meta.filename, ['fanotify']);
