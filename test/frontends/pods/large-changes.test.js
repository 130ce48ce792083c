// A large change is made over several turns of the event loop, and must behave as if made at once.
import fs from 'node:fs';
import t from 'tap';
import { scratch } from '../../support/index.js';
import { PATIENCE, configMap, openManager, pod, volumes } from '../../support/manager.js';

const many = (make, count = 3000) => Array.from({ length: count }, (_, i) => make(`n${i}`));
const filler = () => many((name) => configMap(name, { key: name }));

t.test('the event loop gets turns, and later calls keep their order', async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  let turns = 0;
  let timer;
  const count = () => (timer = setImmediate(() => ++turns && count()));
  count();
  const batch = [...filler(), pod('kept', [volumes.configMap('n2999')]), pod('brief', [])];
  const calls = [node.manager.apply(batch), node.manager.delete({ kind: 'Pod', name: 'brief' })];
  batch.length = 0;
  const settled = node.manager.settled(PATIENCE);
  await calls[0];
  clearImmediate(timer);
  t.ok(turns > 0);
  await settled;
  t.match(node.manager.status().pods, { length: 1, 0: { name: 'kept', phase: 'ready' } });
  t.same(node.warnings(), []);
  await calls[1];
});

t.test('one bad object at the end changes nothing, and holds up no later call', async (t) => {
  const node = await openManager(t, scratch(t));
  const refused = node.manager.apply([pod('first', []), ...filler(), { kind: 'Pod' }]);
  const later = node.up(pod('later', []));
  await t.rejects(refused, { name: 'ManifestError' });
  await later;
  t.same(
    node.manager.status().pods.map(({ name }) => name),
    ['later'],
  );
});

t.test('closing meanwhile rejects the call and its waiters', async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  const outcomes = Promise.allSettled([
    node.manager.apply([...filler(), pod('p', [])]),
    node.manager.settled(),
  ]);
  await node.manager.close();
  t.match(await outcomes, [
    { reason: { code: 'ManagerClosed' } },
    { reason: { code: 'ManagerClosed' } },
  ]);
  t.same(fs.readdirSync(`${root}/pods`), []);
});

t.test('a pod with many volumes has all of them replaced, and goes', async (t) => {
  const root = scratch(t);
  const node = await openManager(t, root);
  const count = 300;
  const { pod: directory } = await node.up(pod('p', many(volumes.disk, count)));
  await node.up(
    configMap('c', { key: 'value' }),
    pod(
      'p',
      many((name) => volumes.configMap('c', name), count),
    ),
  );
  await node.manager.settled(PATIENCE);
  t.same(fs.readdirSync(`${directory}/volumes/kubernetes.io~empty-dir`), []);
  t.equal(fs.readdirSync(`${directory}/volumes/kubernetes.io~configmap`).length, count);
  await node.down('p');
  t.same(fs.readdirSync(`${root}/pods`), []);
});

t.test('a List and a keep that are emptied after the call still count', async (t) => {
  const node = await openManager(t, scratch(t));
  await node.up(pod('listed', []), pod('kept', []));
  const [items, keep] = [[...filler(), pod('listed', [])], ['kept']];
  const replaced = node.manager.replaceAll({ apiVersion: 'v1', kind: 'List', items }, { keep });
  items.length = keep.length = 0;
  await replaced;
  await node.manager.settled(PATIENCE);
  t.equal(node.manager.status().pods.length, 2);
});
