// Decides what a document is. Skipping a pod by mistake would tear it down, so doubt is an error.
import { type Kind, KINDS } from '../../../drivers/kubernetes/objects.js';
import type { Mapping } from './schema/fields.js';
import { suggest } from './schema/suggest.js';

export type Classified =
  | { readonly is: 'object'; readonly kind: Kind }
  | { readonly is: 'list'; readonly itemKind: Kind | undefined }
  | { readonly is: 'other'; readonly kind: string }
  | { readonly is: 'invalid'; readonly field: string; readonly cause: string };

const LIST_KINDS = new Map<string, Kind | undefined>([
  ['List', undefined],
  ...KINDS.map((kind) => [`${kind}List`, kind] as const),
]);

const SHORT_NAMES = new Map<string, Kind>([
  ['po', 'Pod'],
  ['cm', 'ConfigMap'],
  ['pv', 'PersistentVolume'],
  ['pvc', 'PersistentVolumeClaim'],
]);

const OTHER_CORE_KINDS = new Set([
  'Binding',
  'ComponentStatus',
  'Endpoints',
  'Event',
  'LimitRange',
  'Namespace',
  'Node',
  'PodTemplate',
  'ReplicationController',
  'ResourceQuota',
  'Service',
  'ServiceAccount',
]);

export function isKind(kind: unknown): kind is Kind {
  return KINDS.some((each) => each === kind);
}

export function suggestKind(word: string): Kind | undefined {
  const meant = SHORT_NAMES.get(word.toLowerCase()) ?? suggest(word, KINDS);
  return isKind(meant) ? meant : undefined;
}

const invalid = (field: string, cause: string): Classified => ({ is: 'invalid', field, cause });

/** `implied` is the kind of a typed list's items, which the API server sends without one. */
export function classify(document: Mapping, implied: Kind | undefined): Classified {
  const kind = document.kind ?? implied;
  const apiVersion = document.apiVersion ?? '';
  if (kind === undefined) return invalid('kind', 'is required');
  if (typeof kind !== 'string' || !/^[A-Za-z][A-Za-z0-9]{0,62}$/.test(kind)) {
    return invalid('kind', 'must be the name of a kind, such as Pod');
  }
  if (typeof apiVersion !== 'string') return invalid('apiVersion', 'must be a string');

  // A custom resource's group has a dot, and its kinds may be named like anything.
  if (/^[^/]+\.[^/]+\/./.test(apiVersion) && !apiVersion.includes('k8s.io/')) {
    return { is: 'other', kind };
  }
  if (isKind(kind) || LIST_KINDS.has(kind)) {
    if (apiVersion !== '' && apiVersion !== 'v1') {
      return invalid('apiVersion', `must be "v1" for a ${kind}`);
    }
    return isKind(kind) ? { is: 'object', kind } : { is: 'list', itemKind: LIST_KINDS.get(kind) };
  }
  if (OTHER_CORE_KINDS.has(kind.replace(/List$/, ''))) return { is: 'other', kind };
  if (kind === 'Status') return invalid('kind', "is Status: an API server's error, not a manifest");

  const meant = suggestKind(kind) ?? suggest(kind, [...LIST_KINDS.keys()]);
  if (meant) return invalid('kind', `unknown kind "${kind}"; did you mean "${meant}"?`);
  if (apiVersion === 'v1') return invalid('kind', `apiVersion v1 has no kind "${kind}"`);
  return { is: 'other', kind };
}
