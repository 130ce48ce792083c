/** Reading the Secrets and ConfigMaps that a pod refers to. A miss waits for the object. */
import { VolumeError } from '../../base/volume-error.js';
import type { Lookup } from '../kind.js';
import type { KeyRef, OptionalRef } from './objects.js';

export type DataKind = 'Secret' | 'ConfigMap';

/** Empty for an optional object that is missing. */
export function dataOf(
  lookup: Lookup,
  kind: DataKind,
  { name, optional }: OptionalRef,
): ReadonlyMap<string, Uint8Array> {
  const object = kind === 'Secret' ? lookup.secret(name) : lookup.configMap(name);
  if (object || optional) return object?.data ?? new Map();
  throw new VolumeError(`${kind}NotFound`, `${kind} "${name}" not found`);
}

/** Undefined for an optional key that is missing. */
export function valueOf(lookup: Lookup, kind: DataKind, ref: KeyRef): Uint8Array | undefined {
  const value = dataOf(lookup, kind, ref).get(ref.key);
  if (value || ref.optional) return value;
  throw new VolumeError(`${kind}KeyNotFound`, `${kind} "${ref.name}" has no key "${ref.key}"`);
}
