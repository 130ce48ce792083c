/** Reads parsed JSON of any shape. What is missing, or of another type, is undefined or empty. */

export function dig(value: unknown, ...keys: string[]): unknown {
  let at = value;
  for (const key of keys) {
    if (typeof at !== 'object' || at === null) return undefined;
    at = (at as Record<string, unknown>)[key];
  }
  return at;
}

export function textAt(value: unknown, ...keys: string[]): string | undefined {
  const found = dig(value, ...keys);
  return typeof found === 'string' && found !== '' ? found : undefined;
}

export function listAt(value: unknown, ...keys: string[]): unknown[] {
  const found = dig(value, ...keys);
  return Array.isArray(found) ? found : [];
}

export function timeAt(value: unknown, ...keys: string[]): number | undefined {
  const ms = Date.parse(textAt(value, ...keys) ?? '');
  return Number.isNaN(ms) ? undefined : ms;
}
