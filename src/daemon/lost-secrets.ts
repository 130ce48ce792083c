import type { PodStatus } from '../manager/status.js';
import type { ObjectRef } from '../spec/objects.js';

export const WHY_LOST =
  'It was applied through the API and kept only in memory, which a reboot clears. Apply it again';

/** The manager knows only that a Secret is missing. */
export function explainLostSecrets(pod: PodStatus, lost: readonly ObjectRef[]): PodStatus {
  const names = lost.filter(({ namespace }) => namespace === pod.namespace).map(({ name }) => name);
  if (names.length === 0) return pod;
  const volumes = pod.volumes.map((volume) => {
    const words = volume.reason === 'SecretNotFound' ? volume.message?.split(/[\s"/]/) : undefined;
    const isLost = words?.some((word) => names.includes(word));
    return isLost ? { ...volume, message: `${volume.message}. ${WHY_LOST}` } : volume;
  });
  return { ...pod, volumes };
}
