import type { Place } from '../mount/place.js';
import type { ClaimSource, KubeObject, PersistentVolume, Pod } from '../spec/objects.js';
import { VolumeError } from '../spec/volume-error.js';
import type { ObjectReader } from './object-store.js';

/** Binds claims to PersistentVolumes. */
export class Claims {
  static open(_root: Place): Promise<Claims> {
    return Promise.resolve(new Claims());
  }

  /**
   * Hears of every change to desired state, before any pod is resolved again. Gives the keys, as
   * passed to `ObjectReader.dependOn`, whose dependents must be resolved again too.
   */
  onChange(
    _changes: readonly { before: KubeObject | undefined; after: KubeObject | undefined }[],
  ): string[] {
    return [];
  }

  /** Nothing of this pod is left on the node. Gives keys, as `onChange` does. */
  onPodRemoved(_uid: string): string[] {
    return [];
  }

  /** Resolves once every binding that `volumeFor` has given out would survive a crash. */
  flush(): Promise<void> {
    return Promise.resolve();
  }

  volumeFor(pod: Pod, { claimName }: ClaimSource, objects: ObjectReader): PersistentVolume {
    const { namespace } = pod.metadata;
    const claim = objects.get('PersistentVolumeClaim', claimName, namespace);
    if (!claim) {
      throw new VolumeError('ClaimNotFound', `persistentvolumeclaim "${claimName}" not found`);
    }
    const { volumeName } = claim.spec;
    const volume =
      volumeName === undefined ? undefined : objects.get('PersistentVolume', volumeName);
    if (volume) return volume;
    throw new VolumeError('ClaimNotBound', `persistentvolumeclaim "${claimName}" is not bound`);
  }
}
