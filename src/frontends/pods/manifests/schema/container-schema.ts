import * as z from 'zod';
import type { Container, ResourceList } from '../../../../drivers/kubernetes/objects.js';
import { envFieldRef, isExposedResource, resourceFieldRef } from './downward-schema.js';
import {
  anyText,
  choice,
  exactlyOne,
  flag,
  hasEnoughProblems,
  isMapping,
  list,
  mapping,
  NO_ENTRIES,
  NO_ITEMS,
  parseWithin,
  readQuantity,
  refuse,
  textOrBlank,
  userOrGroupId,
  withOneSource,
  wrongType,
} from './fields.js';
import { dataKey, dnsLabel, nonEmptyText, objectName, subPath } from './names.js';

const volumeMount = mapping({
  name: dnsLabel,
  mountPath: nonEmptyText,
  readOnly: flag,
  recursiveReadOnly: choice('Disabled', 'IfPossible', 'Enabled'),
  mountPropagation: choice('None', 'HostToContainer', 'Bidirectional'),
  subPath,
  subPathExpr: subPath,
}).check((context) => {
  if (context.issues.length > 0) return;
  const mount = context.value;
  if (mount.subPath !== undefined && mount.subPathExpr !== undefined) {
    refuse(context, ['subPathExpr'], "can't be used together with subPath");
  }
  if (mount.recursiveReadOnly === 'Disabled') return;
  if (!mount.readOnly) refuse(context, ['recursiveReadOnly'], 'needs readOnly: true');
  if (mount.mountPropagation !== 'None') {
    refuse(context, ['recursiveReadOnly'], 'needs mountPropagation: None');
  }
});

const keyRef = mapping({ name: objectName, key: dataKey, optional: flag }).optional();
const optionalRef = mapping({ name: objectName, optional: flag }).optional();

const envVar = mapping({
  name: nonEmptyText,
  value: textOrBlank,
  valueFrom: withOneSource(
    {},
    {
      fieldRef: envFieldRef.optional(),
      resourceFieldRef: resourceFieldRef.optional(),
      configMapKeyRef: keyRef,
      secretKeyRef: keyRef,
    },
    { lacked: ['fileKeyRef'] },
  ).optional(),
}).refine(({ value, valueFrom }) => !value || !valueFrom, 'may have value or valueFrom, not both');

const envFromSource = mapping({
  prefix: textOrBlank,
  configMapRef: optionalRef,
  secretRef: optionalRef,
}).check(exactlyOne(['configMapRef', 'secretRef']));

const environment = z.object({ env: list(envVar), envFrom: list(envFromSource) });

export const resourceAmounts = z.transform((input, context): ResourceList => {
  if (!isMapping(input)) return refuse(context, [], wrongType('object', input));
  const amounts: Record<string, number> = {};
  for (const name of Object.keys(input)) {
    const amount = input[name];
    if (hasEnoughProblems(context)) break;
    if (amount === null || amount === undefined || !isExposedResource(name)) continue;
    amounts[name] = readQuantity(amount, name === 'cpu' ? 'milli' : 'whole', context, [name]);
  }
  return amounts;
});

export const resourceList = resourceAmounts.default(() => NO_ENTRIES);

const NO_RESOURCES = Object.freeze({ limits: NO_ENTRIES, requests: NO_ENTRIES });

const resources = mapping({ limits: resourceList, requests: resourceList }, { open: true })
  .transform(({ limits, requests }) => ({ limits, requests: { ...limits, ...requests } }))
  .default(() => NO_RESOURCES);

const POD_CONTEXT = "the pod's securityContext";

export const container = mapping(
  {
    name: dnsLabel,
    volumeMounts: list(volumeMount),
    volumeDevices: list(mapping({ name: dnsLabel, devicePath: nonEmptyText })),
    env: z.unknown().optional(),
    envFrom: z.unknown().optional(),
    resources,
    restartPolicy: anyText,
    securityContext: mapping(
      { runAsUser: userOrGroupId },
      { open: true, misplaced: { fsGroup: POD_CONTEXT, fsGroupChangePolicy: POD_CONTEXT } },
    ).default(() => NO_ENTRIES),
  },
  {
    open: true,
    lenient: ['restartPolicy'],
    misplaced: { volumes: "the pod's spec", initContainers: "the pod's spec" },
  },
).transform((parsed, context): Container => {
  // The environment is often the bulk of a pod, and may hold passwords: keep it only if needed.
  const needed = parsed.volumeMounts.some((mount) => mount.subPathExpr !== undefined);
  return needed
    ? { ...parsed, ...parseWithin(environment, parsed, context) }
    : { ...parsed, env: NO_ITEMS, envFrom: NO_ITEMS };
});
