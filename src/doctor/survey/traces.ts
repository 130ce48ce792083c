/** What a node remembers of pods that the cluster doesn't list. */
import type { Namespace } from '../../mount/namespace.js';
import { split } from '../../mount/paths.js';
import { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';
import type { Kubelet } from '../kubelet-process.js';
import { readIfThere, type PodDirectory } from './directories.js';

export const POD_LOGS = '/var/log/pods';
const STATIC_PODS = '/etc/kubernetes/manifests';
const MANIFEST_LIMIT = 2 ** 22;
const READ_TIMEOUT_MS = 2000;

export interface PodName {
  name: string;
  namespace?: string;
}

async function namesAt(namespace: Namespace, path: string): Promise<string[]> {
  const [names = []] = await Place.at(namespace, path)
    .run([steps.list()], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  return names;
}

async function textOf(namespace: Namespace, path: string): Promise<string> {
  const [resolved] = await Place.at(namespace, path)
    .run([steps.realPath], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  if (resolved === undefined) return '';
  const { parent, name } = split(resolved);
  const [bytes] = await Place.at(namespace, parent)
    .run([steps.readFile(name, MANIFEST_LIMIT)], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  return bytes?.toString() ?? '';
}

/** From the log directories, NAMESPACE_NAME_UID, or else the host name in the pod's /etc/hosts. */
export async function recallNames(
  pods: Place,
  unlisted: readonly PodDirectory[],
  logsPath: string,
): Promise<Map<string, PodName>> {
  const names = new Map<string, PodName>();
  if (unlisted.length === 0) return names;
  for (const entry of await namesAt(pods.namespace, logsPath)) {
    const [namespace, name, uid] = entry.split('_');
    if (namespace && name && uid) names.set(uid, { name, namespace });
  }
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

/** A static pod's manifest may set a uid that looks like any other, and it need have no mirror. */
export async function uidsInStaticManifests(
  namespace: Namespace,
  kubelet: Kubelet | undefined,
): Promise<Set<string>> {
  const config = kubelet?.config ? await textOf(namespace, kubelet.config) : '';
  const configured = /\bstaticPodPath"?\s*:\s*["']?([^\s"',}]+)/.exec(config)?.[1];
  const besideConfig = configured?.startsWith('/') === false;
  const path =
    kubelet?.manifests ??
    (besideConfig ? kubelet?.config?.replace(/[^/]*$/, () => configured) : configured) ??
    STATIC_PODS;
  const files = [path, ...(await namesAt(namespace, path)).map((name) => `${path}/${name}`)];
  const texts = await Promise.all(files.map((file) => textOf(namespace, file)));
  return new Set(texts.flatMap((text) => text.match(/[\da-f-]{36}/g) ?? []));
}
