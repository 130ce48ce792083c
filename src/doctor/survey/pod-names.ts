/** The names of pods that the cluster doesn't list, from the traces that they leave on a node. */
import type { MountNamespace } from '../../mount/namespace.js';
import type { Place } from '../../mount/place.js';
import { readIfThere, type PodDirectory } from './directories.js';
import { namesAt } from './node-files.js';

export const POD_LOGS = '/var/log/pods';

export interface RecalledName {
  name: string;
  namespace?: string;
}

/** By uid. A pod's log directory is called NAMESPACE_NAME_UID. */
export async function namesInLogs(
  namespace: MountNamespace,
  logsPath: string,
): Promise<Map<string, RecalledName>> {
  const names = new Map<string, RecalledName>();
  for (const entry of await namesAt(namespace, logsPath)) {
    const [podNamespace, name, uid] = entry.split('_');
    if (podNamespace && name && uid) names.set(uid, { name, namespace: podNamespace });
  }
  return names;
}

/** From the logs, or else the host name in the pod's /etc/hosts. */
export async function recallNames(
  pods: Place,
  unlisted: readonly PodDirectory[],
  logsPath: string,
): Promise<Map<string, RecalledName>> {
  if (unlisted.length === 0) return new Map();
  const names = await namesInLogs(pods.namespace, logsPath);
  const rest = unlisted.filter((pod) => !names.has(pod.uid) && pod.names.includes('etc-hosts'));
  const files = await pods
    .run(rest.map(({ uid }) => readIfThere(`${uid}/etc-hosts`)))
    .catch(() => []);
  for (const [index, { uid }] of rest.entries()) {
    // A pod on the host's network has a different heading, and the host's names.
    const own = /^# Kubernetes-managed hosts file\.\n[^#]*?ip6-allrouters\n.*\t(\S+)\n/;
    const name = own.exec(files[index]?.toString() ?? '')?.[1];
    if (name) names.set(uid, { name });
  }
  return names;
}
