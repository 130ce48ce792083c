/** What the drivers for disks that a controller attaches have in common. */
import { failure, type VolumeError } from '../../base/volume-error.js';
import { locateDisk, type DiskIdentity } from '../../block/discovery.js';
import type { VolumeKind, VolumeSource } from '../kind.js';
import type { Pod, StringMap } from '../kubernetes/objects.js';
import { setUpDeviceVolume } from './bind-device.js';
import { diskStaging } from './disk-stager.js';

export interface AttachedDisk {
  /** In its one canonical spelling. */
  id: string;
  fsType: string | undefined;
  partition?: number;
  /** The name that it was attached under, without /dev. */
  deviceName?: string | undefined;
  attributes?: StringMap | undefined;
}

export const invalidDisk = (message: string): VolumeError => failure('InvalidVolume', message);

/** An inline `csi` volume has no handle of its own, so it gives one as an attribute. */
export function csiVolumeOf(
  source: VolumeSource,
  driver: string,
): { handle: string; fsType: string | undefined; attributes: StringMap } | undefined {
  const persistent = source.persistentVolume?.spec.csi;
  const csi = persistent ?? source.csi;
  if (csi?.driver !== driver) return undefined;
  const attributes = csi.volumeAttributes;
  const handle = persistent?.volumeHandle ?? attributes['volumeHandle'];
  if (handle !== undefined) return { handle, fsType: csi.fsType, attributes };
  throw invalidDisk(`an inline volume of ${driver} needs volumeAttributes.volumeHandle`);
}

export function attachedDiskKind(
  name: string,
  resolve: (source: VolumeSource, pod: Pod) => AttachedDisk | undefined,
  identify: (spec: AttachedDisk) => DiskIdentity,
  optionsOf?: (attributes: StringMap, fsType: string) => string[],
): VolumeKind<AttachedDisk> {
  return {
    name,
    contents: 'kept',
    resolve,
    identity: ({ id, partition = 0 }) => `${id}/${partition}`,
    staging: diskStaging((spec) => ({
      id: spec.id,
      fsType: spec.fsType,
      locate: locateDisk(identify(spec)),
      mkfsOptions: (fsType) => optionsOf?.(spec.attributes ?? {}, fsType) ?? [],
    })),
    setUp: (_spec, setup, staged) => setUpDeviceVolume(setup, staged),
  };
}
