import fc from 'fast-check';
import t from 'tap';
import { parseOptions } from '../../dist/mount/options.js';
import { validateObjects } from '../../dist/spec/validate.js';

const CONTEXT = 'context="a:b:c1,ro,c2"';
const word = fc.constantFrom('ro', 'rw', 'noatime', 'errors=remount-ro', CONTEXT);
const groups = fc.array(fc.array(word, { minLength: 1 }));

function validated(grouped) {
  const spec = { local: { path: '/data' }, mountOptions: grouped.map((words) => words.join(',')) };
  const { objects } = validateObjects({ kind: 'PersistentVolume', metadata: { name: 'a' }, spec });
  return objects[0].spec.mountOptions;
}

await t.test("a PersistentVolume's mountOptions, however they are grouped", async (t) => {
  const holds = (name, check) => t.doesNotThrow(() => fc.assert(fc.property(groups, check)), name);

  holds('have a lone ro if ro is the last word, and none if no word is', (grouped) => {
    const words = grouped.flat();
    const isReadOnly = validated(grouped).includes('ro');
    if (!words.includes('ro')) return !isReadOnly;
    return isReadOnly || words.lastIndexOf('rw') > words.lastIndexOf('ro');
  });
  holds('give the filesystem its own options whole', (grouped) => {
    const data = grouped.flat().filter((each) => each.includes('='));
    return parseOptions(validated(grouped)).data.join('\n') === data.join('\n');
  });
});
