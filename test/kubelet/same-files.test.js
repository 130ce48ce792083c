// The same manifests go to a real kubelet and to mountwarden, and the two trees must match.
import { lstatSync, mkdirSync, readFileSync, readdirSync, readlinkSync } from 'node:fs';
import { statfsSync, symlinkSync, writeFileSync } from 'node:fs';
import { VolumeManager } from 'mountwarden/volumes';
import t from 'tap';
import { eventually, mountsUnder } from '../support/index.js';
import { KUBELET_ROOT, kubectl, runningPod } from './cluster.js';
import { parseAllDocuments } from 'yaml';

const PODS = ['grouped', 'plain', 'user'];
const template = readFileSync(new URL('fixtures/volumes.yaml', import.meta.url), 'utf8');

/** Beside the kubelet's root, so that both are on one filesystem. */
function side(name) {
  const host = `${process.env.S}/same-files/${name}`;
  mkdirSync(`${host}/archive/old`, { recursive: true });
  writeFileSync(`${host}/archive/old/report`, 'kept', { mode: 0o600 });
  symlinkSync('old', `${host}/archive/latest`);
  return { host, manifest: template.replaceAll('HOST/', `${host}/`) };
}

const timeless = (text) => text.replaceAll(/\.\.\d{4}(_\d\d){5}\.\d+/g, '..TIME');

function contentOf(path) {
  // Each issuer signs its own.
  if (path.endsWith('/token')) return 'a token';
  const text = readFileSync(path, 'latin1');
  // The kubelet and kubectl annotate the pod.
  return path.endsWith('/annotations')
    ? text.replaceAll(/^(kubectl\.)?kubernetes\.io\/.*\n/gm, '')
    : text;
}

/** Name, type, mode, owner, filesystem type, and content or link, of everything below `top`. */
function describeTree(top, path = top, tree = {}) {
  for (const name of readdirSync(path)) {
    const child = `${path}/${name}`;
    const stats = lstatSync(child);
    const entry = { mode: stats.mode.toString(8), owner: `${stats.uid}:${stats.gid}` };
    if (stats.isSymbolicLink()) entry.link = timeless(readlinkSync(child));
    else entry.filesystem = statfsSync(child).type;
    if (stats.isFile()) entry.content = contentOf(child);
    const key = timeless(child.slice(top.length + 1));
    tree[key in tree ? `${key} again` : key] = entry;
    if (stats.isDirectory()) describeTree(top, child, tree);
  }
  return tree;
}

/** The kubelet opens a file volume's root to all writers, and so a subPath made in it. We don't. */
function closeFileVolumes({ files }) {
  const pattern = /^volumes\/kubernetes\.io~(?:secret|configmap|downward-api|projected)\/([^/]+)/;
  const names = new Set(Object.keys(files).flatMap((path) => pattern.exec(path)?.[1] ?? []));
  for (const [path, entry] of Object.entries(files)) {
    const [top, second] = path.split('/');
    const isInOne = top === 'volumes' ? pattern.test(path) : names.has(second);
    if (!isInOne || !/^4[0-3]777$/.test(entry.mode)) continue;
    entry.mode = (Number.parseInt(entry.mode, 8) & ~0o1022).toString(8);
  }
}

/** What lies inside the volumes and subPaths. The directories that lead there differ on purpose. */
function describePod(directory) {
  const isInside = ([path]) => /^(volumes|volume-subpaths\/[^/]+)\/[^/]+\/./.test(path);
  const mounts = mountsUnder(directory).map(({ target, type, options, superOptions }) => [
    target.slice(directory.length),
    { type, options, size: type === 'tmpfs' && /empty-dir/.test(target) && superOptions },
  ]);
  return {
    files: Object.fromEntries(Object.entries(describeTree(directory)).filter(isInside)),
    mounts: Object.fromEntries(mounts),
  };
}

const theirs = side('kubelet');
const ours = side('mountwarden');
const objectsOf = (manifest) =>
  parseAllDocuments(manifest, { version: '1.1' }).map((document) => document.toJS());

const root = `${process.env.S}/same-files/root`;
const manager = await VolumeManager.open({ root, serviceAccountToken: () => 'ours' });
t.teardown(async () => {
  kubectl(['delete', '-f', '-'], theirs.manifest);
  await manager.replaceAll([]);
  await manager.settled({ timeoutMs: 30_000 });
  await manager.close();
});

kubectl(['apply', '-f', '-'], theirs.manifest);
await manager.replaceAll(objectsOf(ours.manifest));

async function describeBoth(name) {
  const { uid } = await manager.waitForPod({ name }, { timeoutMs: 30_000 });
  const kubelet = describePod(`${KUBELET_ROOT}/pods/${runningPod(name).metadata.uid}`);
  closeFileVolumes(kubelet);
  return [describePod(`${root}/pods/${uid}`), kubelet];
}

for (const name of PODS) {
  await t.test(`pod ${name} has the same files and mounts`, async (t) => {
    const [found, wanted] = await describeBoth(name);
    t.ok(Object.keys(wanted.files).length > 10, 'there is something to compare');
    t.strictSame(found, wanted);
  });
}

await t.test('the host has the same files', async (t) => {
  t.strictSame(describeTree(ours.host), describeTree(theirs.host));
});

await t.test('an update gives the same files', async (t) => {
  const update = {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: 'login' },
    stringData: { word: 'changed', added: 'new' },
  };
  kubectl(['replace', '-f', '-'], JSON.stringify(update));
  // A change to the pod spares the wait for the kubelet's next resync.
  kubectl(['annotate', 'pod', 'user', 'touched=yes']);
  await manager.apply([update]);
  await manager.settled({ timeoutMs: 30_000 });
  const volume = `${KUBELET_ROOT}/pods/${runningPod('user').metadata.uid}/volumes/kubernetes.io~projected/all`;
  const isUpdated = () => readdirSync(volume).length === 5 && readFileSync(`${volume}/added`);
  await eventually(isUpdated, { timeoutMs: 120_000 });
  const [found, wanted] = await describeBoth('user');
  t.strictSame(found, wanted);
});
