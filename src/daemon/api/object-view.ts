import type { KubeObject } from '../../drivers/kubernetes/objects.js';

/** These fields can hold passwords. A string under such a key is only a label, and is shown. */
const isWithheld = (key: string, value: unknown): boolean =>
  (key === 'mountOptions' || key === 'env') && typeof value !== 'string';

function plain(key: string, value: unknown): unknown {
  if (isWithheld(key, value)) return undefined;
  if (value instanceof Map) return Object.fromEntries(value);
  return typeof value === 'bigint' ? `${value}` : value;
}

/** An object as the API shows it: JSON, with the keys of its data but not the values. */
export function viewOf(object: KubeObject): unknown {
  const { kind, metadata } = object;
  if ('data' in object) return { kind, metadata, keys: [...object.data.keys()] };
  return JSON.parse(JSON.stringify(object, plain));
}
