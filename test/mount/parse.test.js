import fc from 'fast-check';
import t from 'tap';
import { MS } from '../../dist/mount/flags.js';
import { flagsAfter, maskOptions, parseOptions } from '../../dist/mount/options.js';
import { parseMountInfo } from 'mountwarden';

const holds = (t, name, ...property) =>
  t.doesNotThrow(() => fc.assert(fc.property(...property), { seed: 1, numRuns: 300 }), name);
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const GOOD = '30 2 0:9 / /mnt rw - tmpfs tmpfs rw';

t.test('parses every field of mountinfo', async (t) => {
  const line = String.raw`41 7 259:65536 /old\040name//deleted /srv/a\011b\134040 ro,nosuid shared:3 master:1 novel - fuse.box me\043x rw,context="a:b:c1,c2",share=x y`;
  t.strictSame(parseMountInfo(line), [
    {
      id: 41,
      parentId: 7,
      major: 259,
      minor: 65536,
      root: '/old name',
      target: '/srv/a\tb\\040',
      options: ['ro', 'nosuid'],
      propagation: ['shared:3', 'master:1', 'novel'],
      type: 'fuse.box',
      source: 'me#x',
      superOptions: ['rw', 'context="a:b:c1,c2"', 'share=x y'],
      deleted: true,
    },
  ]);
  t.match(parseMountInfo('1 1 0:1 / /a rw - tmpfs  rw\n\n2 1 0:2 / /-\r rw - tmpfs - rw\n'), [
    { source: /^$/, superOptions: ['rw'] },
    { source: /^-$/, target: '/-\r' },
  ]);
  t.strictSame(parseMountInfo(''), []);
  t.strictSame(parseMountInfo(new Uint8Array()), []);
  t.strictSame(parseMountInfo(Buffer.from(`xx${GOOD}`).subarray(2)), parseMountInfo(GOOD));
});

t.test('a malformed line is an error that gives its number', async (t) => {
  for (const bad of [
    'nonsense',
    GOOD.replace('30', '-30'),
    GOOD.replace('30', '99999999999'),
    GOOD.replace('0:9', '9'),
    GOOD.replace(' - ', ' '),
    GOOD.replace('/mnt', ''),
    GOOD.replace(/ rw$/, ''),
  ]) {
    const expected = { code: 'EINVAL', message: /line 3 is malformed/ };
    t.throws(() => parseMountInfo(`${GOOD}\n\n${bad}\n${GOOD}`), expected, bad);
  }
});

t.test('properties of the mountinfo parser', async (t) => {
  const escape = (text) =>
    text.replaceAll(/[ \t\n\\]/g, (c) => `\\${c.charCodeAt(0).toString(8).padStart(3, '0')}`);
  const character = fc.oneof(
    fc.constantFrom(...' \t\n\r\\-0134",'.split('')),
    fc.string({ unit: 'grapheme', maxLength: 1 }),
  );
  holds(t, 'any name survives escaping', fc.string({ unit: character }), (name) => {
    const [entry] = parseMountInfo(`1 1 0:1 / /${escape(name)} rw - tmpfs ${escape(name)} rw`);
    return entry.target === `/${name}` && entry.source === name;
  });
  holds(t, 'damage gives entries or EINVAL', fc.nat(GOOD.length), fc.uint8Array(), (at, junk) => {
    try {
      return parseMountInfo(Buffer.concat([Buffer.from(GOOD.slice(0, at)), junk])).every(
        ({ target }) => target !== '',
      );
    } catch (error) {
      return error.code === 'EINVAL';
    }
  });
});

t.test('properties of the option parser', async (t) => {
  const pairs = [
    ['ro', 'rw', MS.RDONLY],
    ['nosuid', 'suid', MS.NOSUID],
    ['nodev', 'dev', MS.NODEV],
    ['noexec', 'exec', MS.NOEXEC],
    ['sync', 'async', MS.SYNCHRONOUS],
  ];
  const atimes = ['noatime', 'relatime', 'strictatime'];
  const data = ['size=1m', 'user=me', 'context="a,ro,b"', 'constructor', 'rox', 'uid=0'];
  const userspace = [
    'defaults',
    'noauto',
    'nofail',
    '_netdev',
    'x-a=b',
    'X-mount.mkdir',
    'comment=c',
  ];
  const words = [
    ...pairs.flatMap(([on, off]) => [on, off]),
    ...atimes,
    ...data,
    ...userspace,
    'rslave',
  ];
  const options = fc.array(fc.constantFrom(...words), { maxLength: 20, size: 'max' });

  holds(t, 'the last word on a flag wins', options, (list) => {
    const { set, clear } = parseOptions(list);
    return pairs.every(([on, off, flag]) => {
      const last = list.findLast((word) => word === on || word === off);
      return Boolean(set & flag) === (last === on) && Boolean(clear & flag) === (last === off);
    });
  });
  holds(t, 'only data reaches the filesystem, in order', options, (list) =>
    same(
      parseOptions(list).data,
      list.filter((word) => data.includes(word)),
    ),
  );
  holds(t, 'a list and its joined form agree', options, (list) =>
    same(parseOptions(list), parseOptions([list.join(',')])),
  );
  holds(t, 'a remount has exactly one atime mode', options, options, (current, change) => {
    const flags = flagsAfter(current, parseOptions(change));
    return [MS.NOATIME, MS.RELATIME, MS.STRICTATIME].filter((mode) => flags & mode).length === 1;
  });
  const key = fc.constantFrom('password', 'pass', 'PASSWD', 'password2', 'secret', 'key', 'token');
  holds(
    t,
    'no password shows',
    options,
    key,
    fc.string(),
    (list, name, rest) => !maskOptions([...list, `a=b,${name}=§${rest}§`, ...list]).includes('§'),
  );
});
