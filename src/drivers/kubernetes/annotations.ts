import type { VolumeSource } from '../kind.js';
import type { Pod } from './objects.js';

/**
 * The comma-separated entries of an annotation about a volume. A pod's annotations count only
 * for its inline volumes, since a PersistentVolume belongs to the administrator.
 */
export function annotationList(source: VolumeSource, pod: Pod, key: string): string[] {
  const value = (source.persistentVolume ?? pod).metadata.annotations[key];
  return value?.split(',').map((entry) => entry.trim()) ?? [];
}
