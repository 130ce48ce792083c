import { dirname } from 'node:path';
import type { Namespace } from '../../mount/namespace.js';
import type { Kubelet } from '../kubelet-process.js';
import { namesAt, textOf } from './node-files.js';

const DEFAULT_MANIFESTS = '/etc/kubernetes/manifests';

async function configuredPath(namespace: Namespace, config: string): Promise<string | undefined> {
  const path = /\bstaticPodPath"?\s*:\s*["']?([^\s"',}]+)/.exec(
    await textOf(namespace, config),
  )?.[1];
  return path === undefined || path.startsWith('/') ? path : `${dirname(config)}/${path}`;
}

/** A static pod's manifest may set a uid that looks like any other, and it need have no mirror. */
export async function uidsInStaticManifests(
  namespace: Namespace,
  kubelet: Kubelet | undefined,
): Promise<Set<string>> {
  const configured = kubelet?.config && (await configuredPath(namespace, kubelet.config));
  const path = kubelet?.manifests ?? configured ?? DEFAULT_MANIFESTS;
  const files = [path, ...(await namesAt(namespace, path)).map((name) => `${path}/${name}`)];
  const texts = await Promise.all(files.map((file) => textOf(namespace, file)));
  return new Set(texts.flatMap((text) => text.match(/[\da-f-]{36}/g) ?? []));
}
