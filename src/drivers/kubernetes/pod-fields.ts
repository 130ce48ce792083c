/** The downward API: a pod's own fields and resources, as the text that the kubelet gives. */
import { cpus, totalmem } from 'node:os';
import { failure } from '../../base/volume-error.js';
import type { Container, FieldRef, Pod, ResourceFieldRef, StringMap } from './objects.js';

export function allContainers({ spec }: Pod): Container[] {
  return [...spec.containers, ...spec.initContainers, ...spec.ephemeralContainers];
}

const ESCAPES: Partial<Record<string, string>> = {
  '\u0007': '\\a',
  '\b': '\\b',
  '\f': '\\f',
  '\n': '\\n',
  '\r': '\\r',
  '\t': '\\t',
  '\v': '\\v',
  '"': '\\"',
  '\\': '\\\\',
};

/** As Go's %q, which is what readers of these files parse. */
function quote(text: string): string {
  const escaped = text.replaceAll(/["\\]|[^\p{L}\p{M}\p{N}\p{P}\p{S} ]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0;
    const [prefix, digits] = code < 0x80 ? ['x', 2] : code < 0x10000 ? ['u', 4] : ['U', 8];
    return ESCAPES[character] ?? `\\${prefix}${code.toString(16).padStart(digits, '0')}`;
  });
  return `"${escaped}"`;
}

function formatMap(map: StringMap): string {
  const keys = Object.keys(map).toSorted();
  return keys.map((key) => `${key}=${quote(map[key] ?? '')}`).join('\n');
}

export function fieldOf({ metadata, spec }: Pod, { fieldPath }: FieldRef): string {
  const [, mapName, key] = /^metadata\.(labels|annotations)(?:\['(.*)'\])?$/.exec(fieldPath) ?? [];
  if (mapName !== undefined) {
    const map = mapName === 'labels' ? metadata.labels : metadata.annotations;
    if (key === undefined) return formatMap(map);
    return Object.hasOwn(map, key) ? (map[key] ?? '') : '';
  }
  const fields: Partial<Record<string, string | undefined>> = {
    'metadata.name': metadata.name,
    'metadata.namespace': metadata.namespace,
    'metadata.uid': metadata.uid,
    'spec.nodeName': spec.nodeName,
    'spec.serviceAccountName': spec.serviceAccountName,
  };
  const value = fields[fieldPath];
  if (value !== undefined) return value;
  throw failure('UnknownField', `the pod's ${fieldPath} is not known here`);
}

/** A container with no limit may use all that its pod may, or else the whole machine. */
function outerLimit({ spec }: Pod, resource: string): number {
  const ofPod = spec.resources?.limits[resource];
  if (resource === 'cpu') return ofPod || cpus().length * 1000;
  return resource === 'memory' ? ofPod || totalmem() : 0;
}

export function resourceOf(pod: Pod, ref: ResourceFieldRef, own?: Container): string {
  const name = ref.containerName ?? own?.name;
  const container = allContainers(pod).find((candidate) => candidate.name === name);
  if (!container) {
    const message = `resourceFieldRef names the container ${name}, which the pod does not have`;
    throw failure('ContainerNotFound', message);
  }
  const { limits, requests } = container.resources;
  const resource = ref.resource.slice(ref.resource.indexOf('.') + 1);
  const amount = ref.resource.startsWith('limits.')
    ? limits[resource] || outerLimit(pod, resource)
    : (requests[resource] ?? 0);
  return String(Math.ceil(amount / ref.divisor));
}
