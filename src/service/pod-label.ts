/** NAMESPACE/NAME, or as much as is known: a pod that was found on disk may have only a uid. */
export function podLabel(pod: { uid: string; name?: string; namespace?: string }): string {
  if (!pod.name) return pod.uid;
  return pod.namespace === undefined ? pod.name : `${pod.namespace}/${pod.name}`;
}
