import { dirname } from 'node:path';
import type { MountNamespace } from '../../mount/namespace.js';
import type { Kubelet } from '../kubelet-process.js';
import { namesAt, textOf } from './node-files.js';

/** Those of kubeadm, of k3s and of RKE2. */
const USUAL_MANIFESTS = [
  '/etc/kubernetes/manifests',
  '/var/lib/rancher/k3s/agent/pod-manifests',
  '/var/lib/rancher/rke2/agent/pod-manifests',
];

/** Of a file, or of those in a directory. */
async function textsAt(namespace: MountNamespace, path: string): Promise<string[]> {
  const files = [path, ...(await namesAt(namespace, path)).map((name) => `${path}/${name}`)];
  return Promise.all(files.map((file) => textOf(namespace, file)));
}

/** Every static pod path that is configured. One too many does no harm: it only spares a pod. */
async function configuredPaths(namespace: MountNamespace, kubelet: Kubelet): Promise<string[]> {
  const { config, configDirectory, manifests } = kubelet;
  const paths = manifests === undefined ? [] : [manifests];
  for (const source of [config, configDirectory].filter((each) => each !== undefined)) {
    const base = source === config ? dirname(source) : source;
    const text = (await textsAt(namespace, source)).join('\n');
    for (const [, path = ''] of text.matchAll(/\bstaticPodPath"?\s*:\s*["']?([^\s"',}]+)/g)) {
      paths.push(path.startsWith('/') ? path : `${base}/${path}`);
    }
  }
  return paths;
}

/** A static pod's manifest may set a uid that looks like any other, and it need have no mirror. */
export async function uidsInStaticManifests(
  namespace: MountNamespace,
  kubelets: readonly Kubelet[],
): Promise<Set<string>> {
  // The newest may be only a `kubelet --version`, which has none of the real one's flags.
  const configured = await Promise.all(kubelets.map((each) => configuredPaths(namespace, each)));
  const paths = [...USUAL_MANIFESTS, ...configured.flat()];
  const texts = await Promise.all(paths.map((path) => textsAt(namespace, path)));
  return new Set(texts.flat().flatMap((text) => text.match(/[\da-f-]{36}/g) ?? []));
}
