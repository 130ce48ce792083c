import { objectKey, type ObjectRef } from '../../drivers/kubernetes/objects.js';
import type { PodStatus } from '../../frontends/pods/status.js';

export const WHY_LOST =
  'It was applied through the API and kept only in memory, which a reboot clears. Apply it again';

/** The engine can say only that a Secret is missing. This adds why, if a reboot cleared it. */
export function explainLostSecrets(
  pod: PodStatus,
  lost: ReadonlyMap<string, ObjectRef>,
): PodStatus {
  if (lost.size === 0) return pod;
  const { namespace } = pod;
  const volumes = pod.volumes.map((volume) => {
    const words = volume.reason === 'SecretNotFound' ? volume.message?.split(/[\s"/]/) : undefined;
    const isLost = words?.some((name) => lost.has(objectKey({ kind: 'Secret', namespace, name })));
    return isLost ? { ...volume, message: `${volume.message}. ${WHY_LOST}` } : volume;
  });
  return { ...pod, volumes };
}
