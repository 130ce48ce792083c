// What the first release was given when it wrote root.jsonl. Changing these makes that file wrong.
import * as fs from 'node:fs';
import { cloud, image } from '../block/helpers.js';
import { cleanUp, mountTmpfs, run, umount } from '../support/index.js';
import { configMap, pod, secret } from '../support/manager.js';

/** Paths are hashed, so they must be the same everywhere. A tmpfs covers it during the test. */
export const BASE = '/dev/shm';
export const ROOT = `${BASE}/root`;

const EBS = 'ebs.csi.aws.com';
const CINDER = 'cinder.csi.openstack.org';
const uuid = (digit) => `${digit}1111111-2222-4333-8444-555555555555`;
const SERIALS = {
  'ebs-inline': { nvme: 'vol01' },
  'ebs-tree': { nvme: 'vol02' },
  'ebs-csi': { nvme: 'vol03' },
  'ebs-inline-csi': { nvme: 'vol04' },
  'cinder-inline': { virtio: uuid(1) },
  'cinder-csi': { virtio: uuid(2) },
};

/** Makes the directories and disks that the objects name, and gives each disk's device. */
export function makeSources(t) {
  mountTmpfs(BASE);
  cleanUp(t, () => umount(BASE, { lazy: true }));
  const devices = {};
  for (const name of [...Object.keys(SERIALS), 'device', 'raw']) {
    const dir = `${BASE}/images/${name}`;
    fs.mkdirSync(dir, { recursive: true });
    const path = image(t, { sizeMiB: 8, type: 'ext4', dir });
    devices[name] = run('losetup', ['--find', '--show', path]).trim();
  }
  for (const name of ['host', 'host-claim', 'path', 'classed']) fs.mkdirSync(`${BASE}/${name}`);
  mountTmpfs(`${BASE}/path`);
  for (const name of ['device', 'raw']) fs.symlinkSync(devices[name], `${BASE}/${name}`);
  const { attach } = cloud(t);
  for (const [name, serials] of Object.entries(SERIALS)) attach(name, devices[name], serials);
  return devices;
}

const embedded = (name, more) => ({
  name,
  contents: 'disposable',
  resolve(source) {
    const csi = source.persistentVolume?.spec.csi ?? source.csi;
    return csi?.driver === name ? csi.volumeAttributes : undefined;
  },
  async setUp({ text }, context) {
    await context.writeFiles([{ path: 'text', content: text }]);
    return { path: context.path };
  },
  ...more,
});

export const options = {
  plugins: [
    embedded('whole.example.com'),
    embedded('keyed.example.com', { identity: ({ text }) => text, dependsOn: () => ['disk'] }),
  ],
  serviceAccountToken: () => 'token',
};

const claimed = (name, spec, annotations = {}) => [
  {
    kind: 'PersistentVolume',
    metadata: { name: `pv-${name}`, annotations },
    spec: { capacity: { storage: '1Gi' }, persistentVolumeReclaimPolicy: 'Retain', ...spec },
  },
  {
    kind: 'PersistentVolumeClaim',
    metadata: { name },
    spec: { volumeName: `pv-${name}`, volumeMode: spec.volumeMode },
  },
];
const claims = (...names) =>
  names.map((name) => ({ name, persistentVolumeClaim: { claimName: name } }));

const secretRef = { name: 'login', namespace: 'default' };
const items = [{ key: 'a', path: 'dir/a', mode: 0o400 }];
const fields = [
  { path: 'name', fieldRef: { apiVersion: 'v1', fieldPath: 'metadata.name' } },
  {
    path: 'memory',
    mode: 0o444,
    resourceFieldRef: { containerName: 'main', resource: 'limits.memory', divisor: '1Mi' },
  },
];
const formatting = { blockSize: '4096', inodeSize: '512', bytesPerInode: '8192' };

export const objects = [
  secret('login', { a: 'hidden' }),
  configMap('settings', { a: 'shown' }),
  pod(
    'files',
    [
      { name: 'disk', emptyDir: {} },
      { name: 'bare' },
      { name: 'memory', emptyDir: { medium: 'Memory', sizeLimit: '8Mi' } },
      { name: 'limited', emptyDir: { medium: 'Memory' } },
      { name: 'secret', secret: { secretName: 'login', items, defaultMode: 0o440 } },
      { name: 'config', configMap: { name: 'settings', optional: true } },
      { name: 'fields', downwardAPI: { items: fields, defaultMode: 0o640 } },
      {
        name: 'projected',
        projected: {
          sources: [
            { secret: { name: 'login', items } },
            { configMap: { name: 'settings' } },
            { downwardAPI: { items: fields } },
            { serviceAccountToken: { path: 'token', audience: 'api', expirationSeconds: 7200 } },
          ],
        },
      },
      { name: 'host', hostPath: { path: `${BASE}/host`, type: 'Directory' } },
      {
        name: 'whole',
        csi: {
          driver: 'whole.example.com',
          fsType: 'ext4',
          volumeAttributes: { text: 'inline', other: 'x' },
          nodePublishSecretRef: { name: 'login' },
        },
      },
      { name: 'keyed', csi: { driver: 'keyed.example.com', volumeAttributes: { text: 'key' } } },
    ],
    {
      hostUsers: true,
      overhead: { memory: '1Mi' },
      resources: { limits: { memory: '64Mi' } },
      securityContext: { fsGroup: 2000, fsGroupChangePolicy: 'OnRootMismatch', runAsUser: 1000 },
      initContainers: [
        { name: 'side', restartPolicy: 'Always', resources: { limits: { memory: '16Mi' } } },
      ],
      containers: [
        {
          name: 'main',
          resources: { limits: { memory: '32Mi' } },
          volumeMounts: [
            { name: 'disk', mountPath: '/logs', subPath: 'logs' },
            { name: 'config', mountPath: '/a', subPath: 'a', readOnly: true },
          ],
        },
      ],
    },
  ),

  ...claimed('host', { hostPath: { path: `${BASE}/host-claim` } }),
  ...claimed('path', { local: { path: `${BASE}/path` }, mountOptions: ['noexec', 'nosuid'] }),
  ...claimed(
    'device',
    { local: { path: `${BASE}/device`, fsType: 'ext4' }, mountOptions: ['nodev', 'commit=30'] },
    { 'volume.beta.kubernetes.io/mount-options': 'nodev,commit=30' },
  ),
  ...claimed('raw', { local: { path: `${BASE}/raw` }, volumeMode: 'Block' }),
  ...claimed('custom', {
    csi: {
      driver: 'whole.example.com',
      volumeHandle: 'handle',
      volumeAttributes: { text: 'persistent' },
      nodeStageSecretRef: secretRef,
      nodePublishSecretRef: secretRef,
    },
  }),
  // Bound by its fit, which the release judged without the annotation.
  {
    kind: 'PersistentVolume',
    metadata: { name: 'pv-classed' },
    spec: { local: { path: `${BASE}/classed` }, storageClassName: 'fast' },
  },
  {
    kind: 'PersistentVolumeClaim',
    metadata: {
      name: 'classed',
      annotations: { 'volume.beta.kubernetes.io/storage-class': 'slow' },
    },
    spec: { storageClassName: 'fast', accessModes: ['ReadWriteOnce'] },
  },
  pod('claims', claims('host', 'path', 'device', 'raw', 'custom', 'classed'), {
    containers: [{ name: 'main', volumeDevices: [{ name: 'raw', devicePath: '/dev/xvda' }] }],
  }),

  ...claimed('ebs-tree', { awsElasticBlockStore: { volumeID: 'vol-02' }, mountOptions: ['ro'] }),
  ...claimed('ebs-csi', {
    csi: { driver: EBS, volumeHandle: 'vol-03', fsType: 'ext4', volumeAttributes: formatting },
    mountOptions: ['noatime'],
  }),
  ...claimed('cinder-csi', { csi: { driver: CINDER, volumeHandle: uuid(2) } }),
  pod('cloud', [
    ...claims('ebs-tree', 'ebs-csi', 'cinder-csi'),
    { name: 'ebs', awsElasticBlockStore: { volumeID: 'aws://us-east-1a/vol-01', fsType: 'ext4' } },
    {
      name: 'inline',
      csi: { driver: EBS, volumeAttributes: { volumeHandle: 'vol-04', ...formatting } },
    },
    { name: 'cinder', cinder: { volumeID: uuid(1), readOnly: true, secretRef: { name: 'login' } } },
  ]),
];
