const QUANTITY = /^\+?(\d*)(?:\.(\d*))?(?:([KMGTPE])i|[eE]([-+]?\d{1,3})|([numkMGTPE]))?$/;
const BINARY_PREFIXES = 'KMGTPE';
const DECIMAL_EXPONENTS: Readonly<Record<string, number>> = {
  n: -9,
  u: -6,
  m: -3,
  k: 3,
  M: 6,
  G: 9,
  T: 12,
  P: 15,
  E: 18,
};
const LONGEST = 64;
const LARGEST = 2n ** 63n - 1n;

/**
 * The value of a Kubernetes quantity such as `64Mi`, `1G`, `1e6` or `250m`, or undefined if it is
 * malformed or negative. As in Kubernetes, it is rounded up to a whole number of `unit` and capped
 * at 2^63. It is exact up to 2^53.
 */
export function parseQuantity(
  quantity: string | number,
  unit: 'whole' | 'milli' = 'whole',
): number | undefined {
  const text = String(quantity).trim();
  const match = text.length <= LONGEST ? QUANTITY.exec(text) : null;
  if (!match) return undefined;
  const [, integer = '', fraction = '', binary, exponent, decimal = ''] = match;
  if (integer === '' && fraction === '') return undefined;

  // In floating point, 0.07 * 1000 is above 70 and would round up to 71.
  let value = BigInt(integer + fraction);
  if (binary) value <<= BigInt(10 * (BINARY_PREFIXES.indexOf(binary) + 1));
  const power =
    Number(exponent ?? DECIMAL_EXPONENTS[decimal] ?? 0) -
    fraction.length +
    (unit === 'milli' ? 3 : 0);
  const factor = 10n ** BigInt(Math.abs(power));
  value = power >= 0 ? value * factor : (value + factor - 1n) / factor;
  return Number(value > LARGEST ? LARGEST : value);
}
