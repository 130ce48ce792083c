/** What each container of a pod mounts. */
import { posix } from 'node:path';
import { hasCode } from '../../base/errors.js';
import { isWithin } from '../../base/paths.js';
import { failure } from '../../base/volume-error.js';
import type { SubPath } from '../../core/volume/sub-paths.js';
import type { Lookup } from '../../drivers/kind.js';
import type { Container, Pod, VolumeMount } from '../../drivers/kubernetes/objects.js';
import { allContainers } from '../../drivers/kubernetes/pod-fields.js';
import { setMountAttributes } from '../../mount/mount-steps.js';
import type { Place } from '../../mount/place.js';
import { expandSubPath } from './desired/sub-path-expression.js';

/** An entry for `mounts` in an OCI runtime configuration. */
export interface ContainerMount {
  destination: string;
  type: 'bind';
  source: string;
  options: string[];
}

export interface ContainerStatus {
  name: string;
  kind: 'container' | 'init' | 'ephemeral';
  /** In an order in which they can be mounted. */
  mounts: ContainerMount[];
  /** Raw block devices: `path` in the container, and `source` on the host. */
  devices: { path: string; source: string }[];
}

export interface MountableVolume {
  path: string;
  readOnly: boolean;
  /** The full path of volume-subpaths/<directory>. */
  subPathDirectory: string;
}

/** With "true", the pod's runtime promises to ask for each container's mounts when it starts it. */
const DEFER_SUB_PATHS = 'mountwarden/defer-sub-paths';

function defersSubPaths({ metadata }: Pod): boolean {
  const value = metadata.annotations[DEFER_SUB_PATHS] ?? 'false';
  if (value === 'true' || value === 'false') return value === 'true';
  throw failure('InvalidVolume', `the annotation ${DEFER_SUB_PATHS} must be "true" or "false"`);
}

/** Throws VolumeError for a subPathExpr that can't be expanded. */
export function subPathsOf(pod: Pod, volumeName: string, lookup: Lookup): SubPath[] {
  const subPaths: SubPath[] = [];
  for (const container of allContainers(pod)) {
    for (const [mountIndex, mount] of container.volumeMounts.entries()) {
      if (mount.name !== volumeName) continue;
      const { subPath, subPathExpr, readOnly } = mount;
      const path = subPathExpr ? expandSubPath(subPathExpr, pod, container, lookup) : subPath;
      if (!path) continue;
      const isDeferred = defersSubPaths(pod);
      subPaths.push({ container: container.name, mountIndex, path, readOnly, isDeferred });
    }
  }
  return subPaths;
}

const PROPAGATION = { None: 'rprivate', HostToContainer: 'rslave', Bidirectional: 'rshared' };

/** A runtime needs mount_setattr for `rro`. This call of it changes nothing. */
export function kernelHasRecursiveReadOnly(anywhere: Place): Promise<boolean> {
  return anywhere.run([setMountAttributes([0, 0], 0, false)]).then(
    () => true,
    // Any other refusal is of this process, and the runtime is another.
    (error: unknown) => !hasCode(error, 'ENOSYS'),
  );
}

function optionsOf(
  mount: VolumeMount,
  volume: MountableVolume,
  hasRecursiveReadOnly: boolean,
): string[] {
  const isRecursive = { Disabled: false, IfPossible: hasRecursiveReadOnly, Enabled: true };
  return [
    'rbind',
    PROPAGATION[mount.mountPropagation],
    mount.readOnly || volume.readOnly ? 'ro' : 'rw',
    ...(isRecursive[mount.recursiveReadOnly] ? ['rro'] : []),
  ];
}

/** A runtime mounts in order, so /a would hide an earlier /a/b. Otherwise the order stays. */
function outerFirst(mounts: ContainerMount[]): ContainerMount[] {
  const depthOf = ({ destination }: ContainerMount): number =>
    mounts.filter((outer) => isWithin(destination, outer.destination)).length;
  return mounts
    .map((mount) => ({ mount, depth: depthOf(mount) }))
    .toSorted((first, second) => first.depth - second.depth)
    .map(({ mount }) => mount);
}

/** Mounts of a volume for which `volumeByName` gives nothing are left out. */
export function containersOf(
  { spec }: Pod,
  volumeByName: (name: string) => MountableVolume | undefined,
  hasRecursiveReadOnly: boolean,
): ContainerStatus[] {
  const statusOf = (container: Container, kind: ContainerStatus['kind']): ContainerStatus => {
    const mounts = container.volumeMounts.flatMap((mount, index): ContainerMount[] => {
      const volume = volumeByName(mount.name);
      if (!volume) return [];
      const isPart = mount.subPath !== undefined || mount.subPathExpr !== undefined;
      const source = isPart ? `${volume.subPathDirectory}/${container.name}/${index}` : volume.path;
      const destination = posix.resolve('/', mount.mountPath);
      const options = optionsOf(mount, volume, hasRecursiveReadOnly);
      return [{ destination, type: 'bind', source, options }];
    });
    const devices = container.volumeDevices.flatMap(({ name, devicePath }) => {
      const volume = volumeByName(name);
      return volume ? [{ path: devicePath, source: volume.path }] : [];
    });
    return { name: container.name, kind, mounts: outerFirst(mounts), devices };
  };
  return [
    ...spec.containers.map((container) => statusOf(container, 'container')),
    ...spec.initContainers.map((container) => statusOf(container, 'init')),
    ...spec.ephemeralContainers.map((container) => statusOf(container, 'ephemeral')),
  ];
}
