// PersistentVolumes and their claims.
import * as z from 'zod';
import { blankIsAbsent, byteSize, choice, flag, list, mapping, withOneSource } from './fields.js';
import {
  absolutePath,
  annotations,
  attributes,
  driverName,
  fsType,
  labels,
  METADATA_OPTIONS,
  namespace,
  nonEmptyText,
  objectName,
} from './names.js';
import type { PersistentVolume, PersistentVolumeClaim } from './objects.js';
import { awsElasticBlockStore, cinder, hostPath, LACKED_TYPES } from './volume-schema.js';

const accessModes = list(
  z.enum(['ReadWriteOnce', 'ReadOnlyMany', 'ReadWriteMany', 'ReadWriteOncePod']),
).refine(
  (modes) => !modes.includes('ReadWriteOncePod') || new Set(modes).size === 1,
  "ReadWriteOncePod can't be combined with another mode",
);
const volumeMode = choice('Filesystem', 'Block');
const storage = mapping({ storage: byteSize.default(0) }).prefault({});
const namespacedName = { name: objectName, namespace };
const TOP_LEVEL = { ignored: ['apiVersion', 'status'] };

const csi = mapping(
  {
    driver: driverName,
    volumeHandle: nonEmptyText,
    readOnly: flag,
    fsType,
    volumeAttributes: attributes,
  },
  {
    ignored: [
      'controllerExpandSecretRef',
      'controllerPublishSecretRef',
      'nodeExpandSecretRef',
      'nodePublishSecretRef',
      'nodeStageSecretRef',
    ],
  },
);

const volumeSpec = withOneSource(
  {
    capacity: storage,
    accessModes: accessModes.transform((modes): typeof modes =>
      modes.length > 0 ? modes : ['ReadWriteOnce'],
    ),
    storageClassName: blankIsAbsent(objectName.default('')),
    claimRef: mapping(namespacedName, { open: true }).optional(),
    mountOptions: list(nonEmptyText),
    volumeMode,
  },
  {
    hostPath: hostPath.optional(),
    local: mapping({ path: absolutePath, fsType }).optional(),
    csi: csi.optional(),
    awsElasticBlockStore: awsElasticBlockStore.optional(),
    cinder: cinder.optional(),
  },
  {
    lacked: LACKED_TYPES,
    ignored: ['nodeAffinity', 'persistentVolumeReclaimPolicy', 'volumeAttributesClassName'],
  },
);

export const persistentVolume: z.ZodType<PersistentVolume> = mapping(
  {
    kind: z.literal('PersistentVolume'),
    metadata: mapping({ name: objectName, labels, annotations }, METADATA_OPTIONS),
    spec: volumeSpec,
  },
  TOP_LEVEL,
);

const requirement = mapping({
  key: nonEmptyText,
  operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']),
  values: list(z.string()),
}).refine(
  ({ operator, values }) => operator.endsWith('In') === values.length > 0,
  'In and NotIn need values, and the other operators take none',
);

const claimSpec = mapping(
  {
    accessModes,
    resources: mapping({ requests: storage }, { ignored: ['limits', 'claims'] }).prefault({}),
    storageClassName: z.string().optional(),
    volumeName: blankIsAbsent(objectName.optional()),
    volumeMode,
    selector: mapping({ matchLabels: labels, matchExpressions: list(requirement) }).optional(),
  },
  { ignored: ['dataSource', 'dataSourceRef', 'volumeAttributesClassName'] },
);

export const persistentVolumeClaim: z.ZodType<PersistentVolumeClaim> = mapping(
  {
    kind: z.literal('PersistentVolumeClaim'),
    metadata: mapping(namespacedName, METADATA_OPTIONS),
    spec: claimSpec,
  },
  TOP_LEVEL,
);
