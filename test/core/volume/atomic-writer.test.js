import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import t from 'tap';
import {
  bind,
  cleanUp,
  mountsUnder,
  needsRoot,
  plantCanary,
  snapshot,
} from '../../support/index.js';
import {
  configMap,
  generations,
  modeOf,
  pod,
  read,
  secret,
  startNode,
  visible,
} from '../../support/volumes.js';

const VOLUMES = {
  secret: [secret('o', { a: '1', b: '2' }), { secret: { secretName: 'o' } }],
  configMap: [configMap('o', { a: '1', b: '2' }), { configMap: { name: 'o' } }],
};

/** What a killed update, or a pod with write access, can leave. */
const DAMAGE = {
  'a missing link': (path) => fs.unlinkSync(`${path}/a`),
  'no ..data': (path) => fs.unlinkSync(`${path}/..data`),
  'a half-written generation and ..data_tmp': (path) => {
    fs.mkdirSync(`${path}/..2020_01_01_00_00_00.1`);
    fs.writeFileSync(`${path}/..2020_01_01_00_00_00.1/a`, 'half');
    fs.symlinkSync('..2020_01_01_00_00_00.1', `${path}/..data_tmp`);
  },
  'a link to a key that is gone': (path) => fs.symlinkSync('..data/old', `${path}/old`),
  'changed bytes': (path) => fs.writeFileSync(`${path}/a`, '9'),
  'a changed mode': (path) => fs.chmodSync(`${path}/a`, 0o666),
  'an extra file': (path) => fs.writeFileSync(`${path}/..data/extra`, ''),
  '..data as a directory': (path) => {
    fs.unlinkSync(`${path}/..data`);
    fs.mkdirSync(`${path}/..data/x`, { recursive: true });
  },
  'links that lead outside': (path, outside) => {
    for (const name of ['..data', 'a', ...generations(path)]) {
      fs.rmSync(`${path}/${name}`, { recursive: true });
      fs.symlinkSync(outside, `${path}/${name}`);
    }
    fs.symlinkSync(outside, `${path}/..data_tmp`);
  },
  'a file that is a link to outside': (path, outside) => {
    fs.unlinkSync(`${path}/..data/a`);
    fs.symlinkSync(`${outside}/canary.txt`, `${path}/..data/a`);
  },
};

for (const [kind, [object, source]] of Object.entries(VOLUMES)) {
  t.test(`a restart repairs a ${kind} whose content is unchanged`, async (t) => {
    const node = await startNode(t);
    const outside = `${node.dir}/outside`;
    const planted = plantCanary(outside);
    const objects = [object, pod('p', [{ name: 'v', ...source }])];
    const { path } = await node.up(objects);
    const state = () => JSON.stringify(snapshot(path)).replaceAll(/\.\.\d[\d_.]+/g, '..TIME');
    const sorted = () => Object.entries(JSON.parse(state())).toSorted();
    const whole = sorted();

    const before = generations(path);
    await node.restart();
    await node.up(objects);
    t.same(generations(path), before, 'a whole one is not written again');

    for (const [name, damage] of Object.entries(DAMAGE)) {
      await node.restart(() => damage(path, outside));
      await node.up(objects);
      t.strictSame(sorted(), whole, name);
      t.equal(generations(path).length, 1);
    }
    t.strictSame(snapshot(outside), planted);
  });
}

t.test('nothing is written through a foreign mount on the volume', async (t) => {
  for (const [object, source] of Object.values(VOLUMES)) {
    const node = await startNode(t);
    const planted = plantCanary(`${node.dir}/outside`);
    const objects = [object, pod('p', [{ name: 'v', ...source }])];
    const { path } = await node.up(objects);
    await node.restart(() => bind(`${node.dir}/outside`, path));
    await node.up(objects);
    t.same(visible(path), ['a', 'b']);
    t.strictSame(snapshot(`${node.dir}/outside`), planted);
  }
});

const READER = `
  const { readFileSync, existsSync } = require('node:fs');
  const [file, stop] = process.argv.slice(1);
  const seen = new Set(), faults = [];
  console.log('reading');
  while (!existsSync(stop)) {
    try {
      const text = readFileSync(file, 'latin1');
      if (text === text[0].repeat(50000)) seen.add(text[0]);
      else faults.push('partial');
    } catch (error) {
      faults.push(error.code ?? 'empty');
    }
  }
  console.error(JSON.stringify({ versions: seen.size, faults }));`;

t.test('a reader in the fsGroup sees only whole versions', needsRoot('other users'), async (t) => {
  const node = await startNode(t, { allowNonRoot: true });
  const version = (at) => secret('s', { k: String.fromCodePoint(65 + at).repeat(50_000) });
  const volumes = [{ name: 'v', secret: { secretName: 's', defaultMode: 0o400 } }];
  const { path } = await node.up([
    version(0),
    pod('p', volumes, { securityContext: { fsGroup: 2000 } }),
  ]);
  t.equal(modeOf(`${path}/..data/k`), 0o440);

  const stop = `${node.dir}/stop`;
  const reader = spawn(process.execPath, ['-e', READER, `${path}/k`, stop], {
    uid: 1000,
    gid: 2000,
    cwd: '/',
    env: {},
  });
  cleanUp(t, () => reader.kill());
  const report = reader.stderr.toArray();
  await once(reader.stdout, 'data');
  for (let at = 1; at < 50; at++) await node.change([version(at)]);
  fs.writeFileSync(stop, '');
  const { versions, faults } = JSON.parse((await report).join(''));
  t.same(faults, []);
  t.ok(versions > 1, `it read during the updates, and saw ${versions} versions`);
});

t.test("an embedder's files", async (t) => {
  let files;
  const plugin = {
    name: 'files.example',
    contents: 'disposable',
    resolve: ({ csi }) => (csi?.driver === 'files.example' ? csi.volumeAttributes : undefined),
    async setUp({ tmpfs }, context) {
      if (tmpfs) await context.mountTmpfs();
      await context.writeFiles(files);
      return { path: context.path };
    },
  };
  const node = await startNode(t, { plugins: [plugin] });
  const using = (name, volumeAttributes) => [
    pod(name, [{ name: 'v', csi: { driver: plugin.name, volumeAttributes } }]),
  ];

  files = [{ path: './a//b', content: 'text' }];
  const { path } = await node.up(using('good', { tmpfs: 'yes' }));
  t.equal(read(`${path}/a/b`), 'text');
  t.match(mountsUnder(path), [{ type: 'tmpfs' }], 'its own tmpfs stays');

  const paths = ['../up', 'a/../../up', '/etc/up', '', '.', '..data', 'a\0', 'n'.repeat(256), 7];
  const bad = [...paths.map((name) => ({ path: name })), { mode: 0o4755 }, { content: 1 }];
  for (const [at, file] of bad.entries()) {
    files = [{ path: 'f', content: '', ...file }];
    await t.rejects(node.up(using(`bad${at}`)), /the file .* must/, JSON.stringify(file));
  }
});
