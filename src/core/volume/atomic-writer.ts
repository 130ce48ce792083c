/**
 * The kubelet's layout for files that change together. Each generation is a hidden directory,
 * `..data` links to the current one, and each visible name links through `..data`.
 */
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignoring } from '../../base/errors.js';
import { join } from '../../base/paths.js';
import type { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';
import { tolerating, type FileStatus, type Step } from '../../mount/steps.js';
import { tmpfsSourceOf } from '../../store/layout.js';
import { ensureBare, ensureTmpfs, layersAt } from './ensure-mount.js';
import { payloadOf, type Ownership, type Payload, type VolumeFile } from './payload.js';
import { rootOf, type VolumeSetup } from './setup.js';

const DATA = '..data';
const NEXT_DATA = '..data_tmp';
const GENERATION = /^\.\.\d{4}(?:_\d\d){5}\.\d+$/;

/**
 * A path lookup is not atomic: a reader that has just followed the old `..data` would find its
 * file gone. So a replaced generation outlives the swap by several scheduler slices.
 */
const READER_GRACE_MS = 20;

const SETGID = 0o2000;
const STICKY = 0o1000;
const CLOSED_MODE = 0o755;

const visibleNames = (payload: Payload): string[] => [...(payload.directories.get('') ?? [])];
const throughData = (name: string): string => `${DATA}/${name}`;

function newGenerationName(): string {
  const time = new Date().toISOString().slice(0, 19).replaceAll(/\D/g, '_');
  return `..${time}.${randomInt(2 ** 32)}`;
}

/** The root has the group of the directories in it, and passes it on if they do. */
const preparing = ({ directory }: Payload, mode: number): Step =>
  steps.change({ mode: mode | (directory.mode & SETGID), gid: directory.gid });

/** Writes a whole generation, with its final owners and modes, and only then swaps it in. */
function publishing({ files, directories, directory }: Payload): Step[] {
  const name = newGenerationName();
  return [
    ...[...directories.keys()].map((path) => steps.makeDirectory(join(name, path), directory)),
    ...[...files].map(([path, file]) => steps.writeFile(join(name, path), file.content, file)),
    steps.makeLink(NEXT_DATA, name, directory.gid),
    steps.rename(NEXT_DATA, DATA),
  ];
}

/** Writes everything in one batch if the volume is empty, and tells whether it was. */
async function writeFirst(root: Place, payload: Payload, mode: number): Promise<boolean> {
  const { gid } = payload.directory;
  const results = await root
    .run([
      steps.list('', 1),
      // Dangles until the swap. Its EEXIST ends the batch if there has been a write before.
      steps.makeLink(DATA, NEXT_DATA),
      preparing(payload, mode),
      ...publishing(payload),
      ...visibleNames(payload).map((name) => steps.makeLink(name, throughData(name), gid)),
    ])
    .catch(ignoring('EEXIST'));
  return results?.[0].length === 0;
}

const isOwnedAs = (status: FileStatus, { mode, uid, gid }: Ownership): boolean =>
  (status.mode & 0o7777) === mode && status.uid === uid && status.gid === gid;

const UNREADABLE = [
  'ENOENT',
  'ENOTDIR',
  'ELOOP',
  'EINVAL',
  'EFBIG',
  'EXDEV',
  'ENAMETOOLONG',
] as const;

/** Whether these hold only directories, as made for a missing subPath. They are no difference. */
async function areBareDirectories(generation: Place, paths: string[]): Promise<boolean> {
  if (paths.length === 0) return true;
  const listed = await generation
    .run(paths.map((path) => steps.list(path)))
    .catch(ignoring(...UNREADABLE));
  if (!listed) return false;
  const children = paths.flatMap((path, at) => (listed[at] ?? []).map((name) => join(path, name)));
  return areBareDirectories(generation, children);
}

/** Whether a generation has exactly these files. Whatever can't be read as expected is a no. */
async function holds(generation: Place, payload: Payload): Promise<boolean> {
  const files = [...payload.files];
  const directories = [...payload.directories];
  const results = await generation
    .run([
      ...directories.flatMap(([path]) => [steps.stat(path), steps.list(path)]),
      ...files.flatMap(([path, { content }]) => [
        steps.stat(path),
        steps.readFile(path, content.length),
      ]),
    ])
    .catch(ignoring(...UNREADABLE));
  if (!results) return false;
  let at = 0;
  const others: string[] = [];
  for (const [path, names] of directories) {
    if (!isOwnedAs(results[at++] as FileStatus, payload.directory)) return false;
    for (const name of results[at++] as string[])
      if (!names.has(name)) others.push(join(path, name));
  }
  const hasFiles = files.every(
    ([, file]) =>
      isOwnedAs(results[at++] as FileStatus, file) &&
      (results[at++] as Buffer).equals(file.content),
  );
  return hasFiles && areBareDirectories(generation, others);
}

/** Every name in the root, with its target if it is a symlink. */
async function readLinks(root: Place): Promise<Map<string, string | null>> {
  const [names] = await root.run([steps.list()]);
  const targets = await root.run(
    names.map((name) => tolerating(steps.linkTarget(name), 'EINVAL', 'ENOENT')),
  );
  return new Map(names.map((name, at) => [name, targets[at] ?? null]));
}

/** Writes the payload over an older one, a half-finished update, or a consumer's changes. */
async function update(setup: VolumeSetup, root: Place, payload: Payload, newMode: number) {
  const found = await readLinks(root);
  const linked = found.get(DATA);
  const current = linked && GENERATION.test(linked) ? linked : undefined;
  const isCurrent = current !== undefined && (await holds(root.child(current), payload));
  const wanted = new Set(visibleNames(payload));
  const isLinked = (name: string): boolean => found.get(name) === throughData(name);
  const remove = (name: string): Step => tolerating(steps.removeTree(name), 'ENOENT');

  // Debris goes first, since it may be what fills the volume.
  const isDebris = (name: string): boolean =>
    name === NEXT_DATA ||
    (name === DATA && linked === null) ||
    (GENERATION.test(name) && name !== current);
  // Other names stay. Runtimes and subPaths make their mount points here.
  const isObsolete = (name: string): boolean => isLinked(name) && !wanted.has(name);
  const names = [...found.keys()];
  // A consumer that has had the volume keeps the access that it had.
  const keepsMode = current !== undefined && !isCurrent;
  const mode = keepsMode ? (await root.run([steps.stat()]))[0].mode & 0o1777 : newMode;
  await root.run([
    ...(isCurrent ? [] : [preparing(payload, mode)]),
    ...names.filter(isDebris).map(remove),
    ...(isCurrent ? [] : publishing(payload)),
    ...[...wanted]
      .filter((name) => !isLinked(name))
      .flatMap((name) => [
        ...(found.has(name) ? [remove(name)] : []),
        steps.makeLink(name, throughData(name), payload.directory.gid),
      ]),
    ...names.filter(isObsolete).map(remove),
  ]);

  if (isCurrent || current === undefined) return;
  setup.yieldSlot();
  await sleep(READER_GRACE_MS);
  await root.run([remove(current)]);
}

async function hasOwnTmpfs(setup: VolumeSetup): Promise<boolean> {
  const [mount, ...stacked] = await layersAt(setup.place, setup.top);
  const source = tmpfsSourceOf(setup.wanted.consumerUid, setup.directory);
  return stacked.length === 0 && mount?.type === 'tmpfs' && mount.source === source;
}

/**
 * Makes these the volume's files, in one atomic change, readable by its fsGroup. Unless it
 * `isClosed`, anyone may add files beside them, as an embedder's driver may intend.
 */
export async function writeFiles(
  setup: VolumeSetup,
  files: readonly VolumeFile[],
  { isClosed = false } = {},
): Promise<void> {
  const payload = payloadOf(files, setup.wanted.fsGroup);
  if (setup.isSecret) await ensureTmpfs(setup, {}, isClosed ? CLOSED_MODE : undefined);
  else if (!(await hasOwnTmpfs(setup))) await ensureBare(setup);
  const root = setup.isSecret ? rootOf(setup).checking(steps.expectTmpfs) : rootOf(setup);

  const mode = isClosed ? CLOSED_MODE : 0o777 | (setup.top.isMountPoint ? STICKY : 0);
  if (!(await writeFirst(root, payload, mode))) await update(setup, root, payload, mode);
}
