import * as fs from 'node:fs';
import t from 'tap';
import { cli, startDaemon } from '../support/cli.js';
import { scratch } from '../support/index.js';
import { pod, volumes } from '../support/manager.js';

const DAMAGE = {
  empty: [(path) => fs.writeFileSync(path, ''), 'it is empty'],
  'a directory': [(path) => fs.mkdirSync(path), 'it is not a regular file. Move it out'],
  'from a later version': [(path) => fs.writeFileSync(path, '{"version":99}'), 'a later mount'],
};

for (const [name, [make, why]] of Object.entries(DAMAGE)) {
  t.test(`a record that is ${name} gets a remedy, which keeps the data`, async (t) => {
    const root = `${scratch(t)}/root`;
    const web = pod('web', [volumes.disk()]);
    const first = await startDaemon(t, root);
    await first.apply(web);
    const { disk } = await first.ready('web');
    fs.writeFileSync(`${disk}/data`, 'kept');
    await first.stop();

    const remove = (path) => fs.rmSync(path, { force: true, recursive: true });
    const mark = `${root}/mountwarden-root.json`;
    const applied = `${root}/applied/objects/${fs.readdirSync(`${root}/applied/objects`)[0]}`;
    const claim = `${root}/claims/${'0'.repeat(64)}.json`;
    const manifests = `${root}/mountwarden-manifests.json`;
    fs.mkdirSync(`${root}/claims`);
    for (const path of [mark, applied, claim, manifests]) {
      remove(path);
      make(path);
    }
    const says = (text, path, remedy) => {
      t.match(text, `${path} can't be used: ${why}`);
      t.match(text, name.includes('later') ? 'run that version again' : remedy);
    };

    says((await cli(['run', '--root', root])).stderr, mark, 'write {"version":1}');
    remove(mark);
    fs.writeFileSync(mark, '{"version":1}');

    const second = await startDaemon(t, root);
    const [ofApplied, ofManifests] = await second.events();
    says(ofApplied.message, applied, 'Apply its object again');
    says(ofManifests.message, manifests, 'the same --manifests');
    const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Mi' } } };
    await second.apply(
      { kind: 'PersistentVolumeClaim', metadata: { name: 'c' }, spec },
      pod('user', [{ name: 'c', persistentVolumeClaim: { claimName: 'c' } }]),
    );
    says((await second.podNamed('user')).volumes[0].message, claim, 'the volumeName');

    remove(applied);
    await second.apply(web);
    await second.ready('web');
    t.equal(fs.readFileSync(`${disk}/data`, 'utf8'), 'kept');
  });
}

/** With -D the daemon stays our own child, so that a signal reaches it. */
const failing = (call, code, path) => ({
  prefix: ['strace', '-Dfqq', '--seccomp-bpf', '-o', '/dev/null', '-P', path].concat(
    `--trace=${call}`,
    `--inject=${call}:error=${code}`,
  ),
});

t.test("a record of the manifests that can't be read is a warning", async (t) => {
  const root = `${scratch(t)}/root`;
  await (await startDaemon(t, root)).stop();
  const mark = `${root}/mountwarden-manifests.json`;
  fs.writeFileSync(mark, '{"version":1,"path":"/manifests","mountPoint":"/"}');
  const daemon = await startDaemon(t, root, [], failing('read', 'EIO', mark));
  t.match(await daemon.events(), [{ reason: 'DamagedRecord', message: /EIO.*same --manifests/ }]);
});

t.test('an apply that fails to reach the disk says so, and the pod follows it', async (t) => {
  const root = `${scratch(t)}/root`;
  const daemon = await startDaemon(
    t,
    root,
    [],
    failing('fsync', 'ENOSPC', `${root}/applied/objects`),
  );
  for (const name of ['created', 'configured']) {
    t.match(await daemon.call('POST', '/v1/objects', pod('web', [{ name, emptyDir: {} }])), {
      status: 507,
      body: { error: { code: 'DiskFull', message: /may have been applied/ } },
    });
    t.ok((await daemon.ready('web'))[name], name);
  }
});
