// root.jsonl lists every file and mount of a root that the first release made from objects.js.
// Never make it again with later code: if this fails, an upgrade would harm running pods.
import * as fs from 'node:fs';
import { basename } from 'node:path';
import t from 'tap';
import { LOOPS } from '../block/helpers.js';
import { bind, mountsUnder, run } from '../support/index.js';
import { openManager, PATIENCE } from '../support/manager.js';
import { BASE, makeSources, objects, options, ROOT } from './objects.js';

const read = (path) => fs.readFileSync(path, 'utf8');
const entries = read(new URL('root.jsonl', import.meta.url))
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line));

/** A held disk's record names this boot and this loop device. */
function textOf({ text, device }, devices) {
  if (!device) return text;
  const sysfs = `/sys/class/block/${basename(devices[device])}`;
  const values = {
    boot: read('/proc/sys/kernel/random/boot_id'),
    minor: read(`${sysfs}/dev`).split(':')[1],
    path: devices[device],
    sequence: read(`${sysfs}/diskseq`),
  };
  return text.replace(/\$(\w+)/g, (_, name) => values[name].trim());
}

function mount({ mount: type, source, device, options: given }, path, devices) {
  // Kernels before 6.4 lack noswap, and there the release did without it.
  const attempt = (list) =>
    run('mount', ['--no-mtab', '-t', type, '-o', list, source ?? devices[device], path]);
  try {
    attempt(given);
  } catch {
    attempt(given.replace(',noswap', ''));
  }
}

function restore(entry, devices) {
  const path = `${ROOT}/${entry.path}`;
  if (entry.bind ?? entry.bindDevice) {
    bind(entry.bind ? `${BASE}/${entry.bind}` : devices[entry.bindDevice], path);
    run('mount', ['--no-mtab', '-o', `remount,bind,${entry.options}`, path]);
    return;
  }
  if (entry.link) fs.symlinkSync(entry.link, path);
  else if (entry.text === undefined) fs.mkdirSync(path);
  else fs.writeFileSync(path, textOf(entry, devices));
  if (entry.mount) mount(entry, path, devices);
  if (entry.owner) fs.lchownSync(path, ...entry.owner);
  if (entry.mode && entry.mount !== 'ext4') fs.chmodSync(path, entry.mode);
}

const mounts = () =>
  mountsUnder(ROOT).map(({ id, target, device, root, options: flags }) =>
    [id, target, device, root, flags].join(' '),
  );

t.test("the first release's root is adopted as it is", LOOPS, async (t) => {
  const devices = makeSources(t);
  for (const entry of entries) restore(entry, devices);
  // Mount ids are reused, but a mount that is held open can't go unnoticed.
  const held = mountsUnder(ROOT).map(({ target }) => fs.openSync(target, 'r'));
  const jobFiles = entries
    .filter(({ path }) => /empty-dir\/\w+$/.test(path))
    .map(({ path }) => `${ROOT}/${path}/work`);
  for (const path of jobFiles) fs.writeFileSync(path, 'unsaved');
  const files = entries.filter(({ text }) => text !== undefined);
  const records = files.filter(({ path }) => path.endsWith('.json'));
  const inodes = () =>
    files
      .filter((entry) => !records.includes(entry))
      .map(({ path }) => [path, fs.statSync(`${ROOT}/${path}`).ino]);
  const before = { mounts: mounts(), inodes: inodes() };

  const { manager, events } = await openManager(t, ROOT, options);
  await manager.replaceAll(objects);
  await manager.settled(PATIENCE);
  const { pods } = manager.status();
  t.same(
    pods.map(({ phase }) => phase),
    ['ready', 'ready', 'ready'],
  );
  t.same({ mounts: mounts(), inodes: inodes() }, before);
  t.same(jobFiles.map(read), Array(4).fill('unsaved'));
  for (const entry of records) {
    const { version: _version, ...fields } = JSON.parse(textOf(entry, devices));
    t.has(JSON.parse(read(`${ROOT}/${entry.path}`)), fields, entry.path);
  }
  t.same(
    events.filter(({ reason }) =>
      /Unmount|Removed|Detached|Released|Restaged|Formatted|Quarantined/.test(reason),
    ),
    [],
  );

  for (const fd of held) fs.closeSync(fd);
  await manager.replaceAll([]);
  await manager.settled(PATIENCE);
  t.same([mountsUnder(ROOT), fs.readdirSync(`${ROOT}/pods`)], [[], []], 'and it can be removed');
});
