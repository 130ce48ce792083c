/** Checks on what callers pass, so that a mistake is a TypeError that names the argument. */
import type { WaitOptions } from './namespace.js';

const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export function checkText(value: unknown, name: string): string {
  if (typeof value !== 'string') throw new TypeError(`${name} must be a string`);
  if (value.includes('\0')) throw new TypeError(`${name} must not contain a NUL byte`);
  return value;
}

export function checkPath(value: unknown, name: string): string {
  const path = checkText(value, name);
  if (path === '') throw new TypeError(`${name} must not be empty`);
  return path;
}

export function checkFlag(value: unknown, name: string): boolean {
  if (value === undefined || typeof value === 'boolean') return value ?? false;
  throw new TypeError(`${name} must be true or false`);
}

export function checkTextList(value: unknown, name: string): string[] {
  if (value === undefined) return [];
  if (!Array.isArray(value)) throw new TypeError(`${name} must be an array of strings`);
  return Array.from(value, (item: unknown, index) => checkText(item, `${name}[${index}]`));
}

/** An ignored `readonly` would leave a bind writable, so a name that we don't know is an error. */
export function checkKeys(options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new TypeError('options must be an object');
  }
  for (const key of Object.keys(options)) {
    if (known.includes(key)) continue;
    const meant = known.find((name) => name.toLowerCase() === key.toLowerCase());
    const help = meant ? `Did you mean ${meant}?` : `The options are ${known.join(', ')}.`;
    throw new TypeError(`${key} is not an option. ${help}`);
  }
}

/** Checks an options object that may also hold `signal` and `timeoutMs`, and gives those two. */
export function checkOptions(options: WaitOptions, others: readonly string[] = []): WaitOptions {
  checkKeys(options, [...others, 'signal', 'timeoutMs']);
  const { signal, timeoutMs } = options;
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new TypeError('signal must be an AbortSignal');
  }
  if (timeoutMs !== undefined && !(typeof timeoutMs === 'number' && timeoutMs >= 0)) {
    throw new TypeError('timeoutMs must be a number that is not negative');
  }
  // setTimeout fires at once when given more than this.
  return {
    signal,
    timeoutMs: timeoutMs === undefined ? undefined : Math.min(timeoutMs, MAX_TIMEOUT_MS),
  };
}
