// References to a pod's own fields and resources, from a volume or from `env`.
import * as z from 'zod';
import type { ResourceFieldRef } from '../../../../drivers/kubernetes/objects.js';
import { blankIsAbsent, checkedString, mapping, readQuantity } from './fields.js';
import { dnsLabel, isLabelKey } from './names.js';

const IDENTITY_FIELDS = ['metadata.name', 'metadata.namespace', 'metadata.uid'];

function fieldRef(fields: readonly string[]) {
  const rule = `must be one of ${fields.join(', ')}, metadata.labels['KEY'], metadata.annotations['KEY']`;
  const fieldPath = checkedString((path) => {
    const key = /^metadata\.(?:labels|annotations)\['(.*)'\]$/.exec(path)?.[1];
    const valid = key === undefined ? fields.includes(path) : isLabelKey(key.toLowerCase());
    return valid ? undefined : rule;
  });
  return mapping({ fieldPath }, { ignored: ['apiVersion'] });
}

export const volumeFieldRef = fieldRef([
  ...IDENTITY_FIELDS,
  'metadata.labels',
  'metadata.annotations',
]);

export const envFieldRef = fieldRef([
  ...IDENTITY_FIELDS,
  'spec.nodeName',
  'spec.serviceAccountName',
  'status.hostIP',
  'status.hostIPs',
  'status.podIP',
  'status.podIPs',
]);

export function isExposedResource(name: string): boolean {
  return /^(?:cpu|memory|ephemeral-storage|hugepages-\w+)$/.test(name);
}

export const resourceFieldRef = mapping({
  containerName: blankIsAbsent(dnsLabel.optional()),
  resource: checkedString((resource) =>
    isExposedResource(/^(?:limits|requests)\.(.*)$/.exec(resource)?.[1] ?? '')
      ? undefined
      : 'must be "limits." or "requests." and then cpu, memory, ephemeral-storage or hugepages-SIZE',
  ),
  divisor: z.unknown().default(1),
}).transform((ref, context): ResourceFieldRef => {
  const cpu = ref.resource.endsWith('.cpu');
  const divisor = readQuantity(ref.divisor, cpu ? 'milli' : 'whole', context, ['divisor']);
  // The API server prints a divisor that was left out as "0".
  return { ...ref, divisor: divisor || (cpu ? 1000 : 1) };
});
