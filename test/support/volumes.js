import { lstatSync, readFileSync, readdirSync } from 'node:fs';
import { cleanUp, eventually, scratch } from './index.js';
import { PATIENCE } from './manager.js';
import { VolumeManager } from 'mountwarden/volumes';

export { configMap, pod, secret } from './manager.js';

export const withMetadata = (object, more) => ({
  ...object,
  metadata: { ...object.metadata, ...more },
});

const named = (kind, name, rest) => ({ apiVersion: 'v1', kind, metadata: { name }, ...rest });
export const claim = (name, spec = {}) => named('PersistentVolumeClaim', name, { spec });
export const localVolume = (name, path, spec = {}) =>
  named('PersistentVolume', name, { spec: { local: { path }, ...spec } });

/** A local volume, and a claim of the same name that is bound to it. */
export const claimed = (name, path, spec) => [
  localVolume(name, path, spec),
  claim(name, { volumeName: name }),
];
export const usingClaim = (claimName, rest) => ({
  name: 'v',
  persistentVolumeClaim: { claimName, ...rest },
});

/** One container, `c`, with these mounts of the volume `v`. */
export const mounting = (...mounts) => ({
  containers: [
    {
      name: 'c',
      volumeMounts: mounts.map((mount, at) => ({ name: 'v', mountPath: `/m${at}`, ...mount })),
    },
  ],
});

export const read = (path) => readFileSync(path, 'utf8');
export const modeOf = (path) => lstatSync(path).mode & 0o7777;
export const visible = (path) =>
  readdirSync(path)
    .filter((name) => !name.startsWith('..'))
    .toSorted();
export const generations = (path) => readdirSync(path).filter((name) => /^\.\.\d/.test(name));

/** A manager on a root of its own, in the scratch folder `dir`. */
export async function startNode(t, { dir = scratch(t), ...options } = {}) {
  const root = `${dir}/root`;
  const events = [];
  const node = {
    dir,
    root,
    events,

    async open() {
      node.manager = await VolumeManager.open({ root, ...options });
      node.manager.on('event', (event) => events.push(event));
    },
    /** `meanwhile` runs while no manager does. */
    async restart(meanwhile) {
      await node.manager.close();
      await meanwhile?.();
      await node.open();
    },
    status: (name) => node.manager.status().pods.find((status) => status.name === name),
    ready: (name) => node.manager.waitForPod({ name }, PATIENCE),
    settled: () => node.manager.settled(PATIENCE),

    /** Applies the objects, and gives the first volume's path and the first container's sources. */
    async up(objects, name = objects.findLast(({ kind }) => kind === 'Pod').metadata.name) {
      await node.manager.apply(objects);
      const status = await node.ready(name);
      const sources = status.containers[0]?.mounts.map(({ source }) => source);
      return { status, path: status.volumes[0].path, sources };
    },
    async change(objects) {
      await node.manager.apply(objects);
      await node.settled();
    },
    async down(name) {
      await node.manager.delete([{ kind: 'Pod', name }]);
      await node.manager.waitForPod({ name }, { until: 'gone', ...PATIENCE });
    },
    /** The status of the pod's volume that has this reason, once one does. */
    stuck: (name, reason) =>
      eventually(() => {
        const { volumes } = node.status(name);
        const volume = volumes.find((status) => status.reason === reason);
        if (!volume) throw new Error(`no ${reason} in ${JSON.stringify(volumes)}`);
        return volume;
      }),
  };
  await node.open();
  cleanUp(t, () => node.manager.close());
  return node;
}
