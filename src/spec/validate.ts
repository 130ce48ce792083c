import * as z from 'zod';
import { Collector, formatPath, type Origin } from './collector.js';
import { ManifestError } from './errors.js';
import { list, mapping, refuse, tryParse } from './fields.js';
import { isKind, suggestKind } from './kinds.js';
import { namespace, objectName } from './names.js';
import { KINDS, type KubeObject, type ObjectRef } from './objects.js';

export type { Origin };

/**
 * Validates an object, a List, or an array of those. It is all or nothing: any problem throws a
 * `ManifestError`. The result shares no memory with the input.
 */
export function validateObjects(
  input: unknown,
  origin: Origin = {},
): { objects: KubeObject[]; skipped: string[] } {
  const collector = new Collector();
  collector.addDocument(input, origin);
  const { objects, skipped } = collector.finish();
  return { objects, skipped };
}

const kind = z.string().transform((word, context) => {
  if (isKind(word)) return word;
  const meant = suggestKind(word);
  const hint = meant ? `; did you mean "${meant}"?` : '';
  return refuse(context, [], `must be one of ${KINDS.join(', ')}${hint}`);
});

const refs = list(
  mapping({ kind, name: objectName, namespace }, { open: true }).transform((ref): ObjectRef =>
    ref.kind === 'PersistentVolume' ? { kind: ref.kind, name: ref.name } : ref,
  ),
);

/** Validates one `{ kind, name, namespace? }` or an array of them, and fills in the namespace. */
export function validateRefs(input: unknown): ObjectRef[] {
  const result = tryParse(refs, Array.isArray(input) ? input : [input]);
  if ('data' in result) return [...result.data];
  throw new ManifestError(
    result.issues.map(({ path, message }) => ({ field: formatPath(path), cause: message })),
  );
}
