// What is not known forbids a format, and a release.
import t from 'tap';
import { mountError } from '../../dist/base/errors.js';
import { MountNamespace } from '../../dist/mount/namespace.js';
import { cleanUp, disk } from '../support/index.js';
import { checksum, claim, image, LOOPS, node, user } from './helpers.js';

/** Makes each search of /proc run out of time, as on a crowded machine. Gives the end of that. */
function starveSearches(t) {
  // oxlint-disable-next-line typescript/unbound-method
  const { run } = MountNamespace.prototype;
  MountNamespace.prototype.run = function (steps, options) {
    if (steps[0]?.[0] !== 'surveyProcesses') return run.call(this, steps, options);
    return Promise.reject(mountError('ETIMEDOUT', 'read', '/proc'));
  };
  return cleanUp(t, () => (MountNamespace.prototype.run = run));
}

t.test('no format until the search for openers has finished', LOOPS, async (t) => {
  const path = image(t, { sizeMiB: 8 });
  const before = checksum(path);
  const n = await node(t);
  const restore = starveSearches(t);
  await n.manager.apply([...claim('a', { local: { path } }), user('p')]);
  t.match((await n.volumeWith('p', 'DeviceBusy')).message, /did not finish/);
  t.equal(checksum(path), before);
  restore();
  await n.ready('p');
});

t.test('nor is a raw device released', LOOPS, async (t) => {
  const { device: path } = disk(t, { type: 'blank' });
  const n = await node(t);
  await n.up(claim('a', { local: { path }, volumeMode: 'Block' }), user('p'));
  const restore = starveSearches(t);
  await n.down('p');
  t.match((await n.deviceWith('pv-a', 'DeviceBusy')).message, /did not finish/);
  t.equal(n.count('Released'), 0);
  restore();
  await n.released('pv-a');
});

for (const mountOptions of [['ro,noatime'], ['ro', 'rw']]) {
  t.test(`the \`ro\` in ${JSON.stringify(mountOptions)} forbids a format too`, LOOPS, async (t) => {
    const path = image(t, { sizeMiB: 8 });
    const before = checksum(path);
    const n = await node(t);
    const objects = claim('a', { local: { path }, mountOptions });
    await t.rejects(n.up(objects, user('p')), /UnformattedReadOnly/);
    t.equal(checksum(path), before);
  });
}
