import { execFileSync } from 'node:child_process';
import { truncateSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import t from 'tap';
import {
  combineManifests,
  listManifestFiles,
  readManifestFile,
  readManifests,
} from '../../../../dist/frontends/pods/manifests/text/manifest-files.js';
import { podWith } from './helpers.js';

const pod = (name) => JSON.stringify(podWith({}, { name }));
const names = ({ objects }) => objects.map(({ metadata }) => metadata.name);
const invalid = (message) => ({ code: 'InvalidManifest', message });

await t.test('a folder gives its manifests in name order, and nothing else', async (t) => {
  const leftovers = ['.a.yaml.swp', 'a.yaml~', '#a.yaml#', '._a.yaml', 'a.yaml.bak', 'README.md'];
  const dir = t.testdir({
    'c.json': pod('c'),
    'b.YML': pod('b'),
    'a.yaml': pod('a'),
    '.#a.yaml': t.fixture('symlink', 'lock'),
    old: { 'd.yaml': pod('d') },
    ...Object.fromEntries(leftovers.map((name) => [name, '{{'])),
  });
  const whole = await readManifests(dir);
  t.strictSame(names(whole), ['a', 'b', 'c']);
  t.strictSame(whole.documents[1], JSON.parse(pod('b')));
  t.strictSame(names(await readManifests(`${dir}/b.YML`)), ['b']);
  const pieces = await Promise.all((await listManifestFiles(dir)).map(readManifestFile));
  t.strictSame(combineManifests(pieces).objects, whole.objects);
});

await t.test('a mounted ConfigMap is read once, through its links', async (t) => {
  const dir = t.testdir({
    '..2025_03_01': { 'a.yaml': pod('a') },
    '..data': t.fixture('symlink', '..2025_03_01'),
    'a.yaml': t.fixture('symlink', '..data/a.yaml'),
  });
  t.strictSame(names(await readManifests(dir)), ['a']);
});

await t.test('an empty folder means no pods, and a missing one is an error', async (t) => {
  const dir = t.testdir({});
  t.strictSame(names(await readManifests(dir)), []);
  await t.rejects(readManifests(`${dir}/gone`), invalid(/gone: can't be read: .*\(ENOENT\)/));
  await t.rejects(listManifestFiles(`${dir}/gone`), invalid(/ENOENT/));
});

await t.test('every bad file is reported, and nothing is returned', async (t) => {
  const dir = t.testdir({
    'a.yaml': pod('a'),
    'b.yaml': `# copy\n${pod('a')}`,
    'c.yaml': t.fixture('symlink', 'nowhere'),
    'd.yaml': '',
    'f.yaml': '',
  });
  execFileSync('mkfifo', [`${dir}/e.yaml`]);
  truncateSync(`${dir}/f.yaml`, 2 ** 32);
  const error = await readManifests(dir).catch((thrown) => thrown);
  t.match(error.problems, [
    { file: `${dir}/b.yaml`, line: 2, cause: `is defined twice: also at ${dir}/a.yaml:1` },
    { file: `${dir}/c.yaml`, cause: /ENOENT/ },
    { file: `${dir}/d.yaml`, cause: /has no objects/ },
    { file: `${dir}/e.yaml`, cause: /not a regular file/ },
    { file: `${dir}/f.yaml`, cause: /limit of 32 MiB/ },
  ]);
});

await t.test('a pipe that is named outright is read', async (t) => {
  const pipe = `${t.testdir({})}/pipe`;
  execFileSync('mkfifo', [pipe]);
  const [manifest] = await Promise.all([readManifests(pipe), writeFile(pipe, pod('a'))]);
  t.strictSame(names(manifest), ['a']);
});

await t.test('"-" is standard input', async (t) => {
  const module = new URL(
    '../../../../dist/frontends/pods/manifests/text/manifest-files.js',
    import.meta.url,
  ).href;
  const script = `import(${JSON.stringify(module)}).then((files) => files.readManifests('-')).then(
    ({ objects }) => console.log(objects[0].metadata.name), (error) => console.log(error.message))`;
  const run = (input) => execFileSync(process.execPath, ['-e', script], { input }).toString();
  t.equal(run(pod('a')), 'a\n');
  t.match(run(''), /^standard input: has no objects/);
});
