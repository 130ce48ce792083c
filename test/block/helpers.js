// Images, made-up cloud disks and stand-in tools, for the tests of block volumes.
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { basename, dirname } from 'node:path';
import {
  cleanUp,
  detachIfKilled,
  eventually,
  mountTmpfs,
  needsRoot,
  run,
  scratch,
  umount,
} from '../support/index.js';
import { openManager, PATIENCE, pod, volumes } from '../support/manager.js';

export const LOOPS = needsRoot('loop devices');
export const MIB = 2 ** 20;
export const SKIP_ZERO_CHECK = 'mountwarden/skip-zero-check';

export const checksum = (path) => createHash('sha1').update(fs.readFileSync(path)).digest('hex');

export function poke(path, offset, bytes) {
  const fd = fs.openSync(path, 'r+');
  try {
    fs.writeSync(fd, Buffer.from(bytes), 0, undefined, offset);
    fs.fsyncSync(fd);
  } finally {
    fs.closeSync(fd);
  }
}

export const loopsOf = (path) =>
  run('losetup', ['--noheadings', '--output=NAME', '--associated', path])
    .split('\n')
    .filter(Boolean);

export const tagOf = (path, tag) => run('blkid', ['-p', '-s', tag, '-o', 'value', path]).trim();

/** A sparse file. Whatever loop devices it has when the test ends are detached. */
export function image(
  t,
  { sizeMiB = 32, type, mkfsArgs = [], dir = scratch(t), name = 'volume.img' } = {},
) {
  const path = `${dir}/${name}`;
  fs.writeFileSync(path, '');
  fs.truncateSync(path, sizeMiB * MIB);
  if (type) run(`mkfs.${type}`, ['-q', ...mkfsArgs, path]);
  detachIfKilled(t, path);
  cleanUp(t, () => detachAll(path));
  return path;
}

function openUnlessDetaching(loop) {
  try {
    return fs.openSync(loop, 'r');
  } catch (error) {
    if (error.code !== 'ENXIO') throw error;
    return undefined;
  }
}

export function detachAll(path) {
  for (const loop of loopsOf(path)) {
    detachAll(loop);
    // It may detach itself at any moment, and its number then be someone else's. Not while open.
    const held = openUnlessDetaching(loop);
    if (held === undefined) continue;
    if (loopsOf(path).includes(loop)) run('losetup', ['--detach', loop]);
    fs.closeSync(held);
  }
}

/** An MBR with one partition, from 1 MiB to 17 MiB. */
export function writePartitionTable(path) {
  const entry = Buffer.alloc(16);
  entry.writeUInt8(0x83, 4);
  entry.writeUInt32LE(2048, 8);
  entry.writeUInt32LE(32768, 12);
  poke(path, 446, entry);
  poke(path, 510, [0x55, 0xaa]);
}

/** The PersistentVolume `pv-NAME`, and the claim `NAME` on it. */
export function claim(name, spec, annotations = {}) {
  const { volumeMode } = spec;
  return [
    { kind: 'PersistentVolume', metadata: { name: `pv-${name}`, annotations }, spec },
    {
      kind: 'PersistentVolumeClaim',
      metadata: { name },
      spec: { volumeName: `pv-${name}`, ...(volumeMode && { volumeMode }) },
    },
  ];
}

/** A pod whose volume `data` is that claim. */
export const user = (name, claimName = 'a') => pod(name, [volumes.claim(claimName)]);
export const reader = (name, claimName = 'a') =>
  pod(name, [{ name: 'data', persistentVolumeClaim: { claimName, readOnly: true } }]);

export async function node(t, root = `${scratch(t)}/root`, options = {}) {
  const opened = await openManager(t, root, options);
  const { manager, statusOf, events } = opened;
  const deviceOf = (id) => manager.status().devices.find((device) => device.id === id);
  const until = (look, isDone) =>
    eventually(() => {
      if (isDone(look())) return look();
      throw new Error(`still ${JSON.stringify(look())}`);
    }, PATIENCE);
  return {
    ...opened,
    root,
    deviceOf,
    stagingOf: (id, plugin = 'local-volume') =>
      `${manager.root}/plugins/kubernetes.io/${plugin}/mounts/${id}`,
    count: (reason) => events.filter((event) => event.reason === reason).length,
    /** Each waits for that state, and gives the status. */
    volumeWith: (name, reason) =>
      until(
        () => statusOf(name).volumes[0],
        (volume) => volume.reason === reason,
      ),
    deviceWith: (id, reason) =>
      until(
        () => deviceOf(id),
        (device) => device.reason === reason,
      ),
    released: (id) =>
      until(
        () => deviceOf(id),
        (device) => device.phase === 'released',
      ),
  };
}

const SERIAL_FILES = {
  nvme: (serial) => ['device/serial', `${serial.padEnd(20)}\n`],
  virtio: (serial) => ['serial', serial.slice(0, 20)],
  scsi: (serial) => [
    'device/vpd_pg80',
    Buffer.concat([Buffer.from([0, 0x80, 0, serial.length]), Buffer.from(serial)]),
  ],
  wwid: (serial) => ['device/wwid', `${serial}\n`],
};

const numberOf = (device) => fs.readFileSync(`/sys/class/block/${basename(device)}/dev`);

/** Puts a made-up /sys/block in this namespace, in which loop devices pass for a cloud's disks. */
export function cloud(t) {
  // Waiting for a Cinder disk scans the SCSI hosts, which must not be this machine's.
  for (const path of ['/sys/block', '/sys/class/scsi_host'].filter(fs.existsSync)) {
    mountTmpfs(path);
    cleanUp(t, () => umount(path, { lazy: true }));
  }
  return {
    /** `serials` is such as `{ nvme: 'vol01' }`, and `partitions` lists their devices in order. */
    attach(name, device, serials = {}, partitions = []) {
      const files = [
        ...Object.entries(serials).map(([bus, serial]) => SERIAL_FILES[bus](serial)),
        ...partitions.flatMap((partition, index) => [
          [`${name}p${index + 1}/dev`, numberOf(partition)],
          [`${name}p${index + 1}/partition`, `${index + 1}\n`],
        ]),
        ['dev', numberOf(device)],
      ];
      for (const [file, content] of files) {
        fs.mkdirSync(dirname(`/sys/block/${name}/${file}`), { recursive: true });
        fs.writeFileSync(`/sys/block/${name}/${file}`, content);
      }
    },
    detach: (name) => fs.rmSync(`/sys/block/${name}`, { recursive: true }),
  };
}

/** Covers /dev with a snapshot of a few nodes, as in a container. Gives a way to add links. */
export function privateDev(t, nodes) {
  const dev = mountTmpfs(`${scratch(t)}/dev`);
  run('cp', ['-a', '/dev/null', ...nodes, dev]);
  run('mount', ['--no-mtab', '--bind', dev, '/dev']);
  cleanUp(t, () => umount('/dev', { lazy: true }));
  fs.mkdirSync(`${dev}/disk/by-id`, { recursive: true });
  return { link: (name, device) => fs.symlinkSync(device, `${dev}/disk/by-id/${name}`) };
}

/** Puts a shell script before a tool on the PATH, with the tool as `$real`. Gives its removal. */
export function wrapTool(t, tool, script) {
  const bin = scratch(t);
  const real = run('sh', ['-c', `command -v ${tool}`]).trim();
  fs.writeFileSync(`${bin}/${tool}`, `#!/bin/sh\nreal=${real}\n${script}\n`, { mode: 0o755 });
  process.env.PATH = `${bin}:${process.env.PATH}`;
  return cleanUp(t, () => (process.env.PATH = process.env.PATH.replace(`${bin}:`, '')));
}
