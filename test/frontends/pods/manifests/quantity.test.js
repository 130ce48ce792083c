import fc from 'fast-check';
import t from 'tap';
import { parseQuantity } from '../../../../dist/frontends/pods/manifests/schema/quantity.js';

await t.test('reads every notation', async (t) => {
  const cases = [
    ['64Mi', 67_108_864],
    ['1G', 1e9],
    ['1e6', 1e6],
    ['1E3', 1000],
    ['1E', 1e18],
    ['1.5Gi', 1_610_612_736],
    ['.5Ki', 512],
    ['+2k', 2000],
    ['5.', 5],
    ['128974848000m', 128_974_848],
    ['1n', 1],
    ['0', 0],
    [1e6, 1e6],
    [0.5, 1],
    ['1e999', 2 ** 63],
  ];
  for (const [text, value] of cases) t.equal(parseQuantity(text), value, String(text));
  t.equal(parseQuantity(0.07, 'milli'), 70, 'with no floating-point error');
});

await t.test('refuses what Kubernetes refuses, and negative amounts', async (t) => {
  const bad = ['', '.', 'Mi', '64mi', '1GB', '1K', '1 Gi', '1,5G', '1e', '1e3Mi', '-1', NaN];
  for (const text of bad) t.equal(parseQuantity(text), undefined, String(text));
});

await t.test('properties', async (t) => {
  const holds = (name, ...property) =>
    t.doesNotThrow(() => fc.assert(fc.property(...property)), name);
  const step = fc.integer({ min: 1, max: 4 });

  holds('a safe integer is exact', fc.maxSafeNat(), (n) => parseQuantity(`${n}`) === n);
  holds('binary suffixes', fc.nat(8000), step, (n, k) => {
    return parseQuantity(`${n}${' KMGT'[k]}i`) === n * 1024 ** k;
  });
  holds('a decimal suffix is an exponent', fc.nat(), fc.nat(99_999), step, (n, part, k) => {
    return parseQuantity(`${n}.${part}${' kMGT'[k]}`) === parseQuantity(`${n}.${part}e${3 * k}`);
  });
  holds('fractions round up', fc.nat(), (n) => parseQuantity(`${n}m`) === Math.ceil(n / 1000));
  holds('millis survive a float', fc.nat(), (n) => parseQuantity(n / 1000, 'milli') === n);
  const suffixes = [
    ...['n', 'u', 'm', '', 'k', 'M', 'G', 'T', 'P', 'E'].map((name, at) => [
      name,
      1000n ** BigInt(at),
    ]),
    ...['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'].map((name, at) => [
      name,
      1024n ** BigInt(at + 1) * 10n ** 9n,
    ]),
  ];
  const unit = fc.constantFrom(['whole', 1n], ['milli', 1000n]);
  holds(
    'each suffix and unit gives the least whole number that is enough',
    fc.nat(4000),
    fc.nat(999),
    fc.constantFrom(...suffixes),
    unit,
    (n, thousandths, [suffix, billionths], [name, perWhole]) => {
      const value = parseQuantity(`${n}.${String(thousandths).padStart(3, '0')}${suffix}`, name);
      const scale = 10n ** 12n;
      const exact = BigInt(n * 1000 + thousandths) * billionths * perWhole;
      if (exact > 2n ** 53n * scale) return value >= 2 ** 53 && value <= 2 ** 63;
      return BigInt(value) * scale >= exact && BigInt(value - 1) * scale < exact;
    },
  );
  const nearMisses = fc.string({ unit: fc.constantFrom(...'0129.+-eEimMKk '.split('')) });
  holds('any text gives a whole number or nothing', nearMisses, (text) => {
    const value = parseQuantity(text);
    return value === undefined || (Number.isInteger(value) && value >= 0 && value <= 2 ** 63);
  });
});
