/** Where to get the pod list when the operator has not said. This connects to nothing. */
import { existsSync } from 'node:fs';
import type { Kubelet } from './kubelet-process.js';
import { DEFAULT_KUBELET_ROOT } from './kubelet-root.js';

export type Credentials =
  { kind: 'kubeconfig'; path: string } | { kind: 'service-account' } | { kind: 'none' };

interface CredentialHints {
  /** The root as the operator gave it, if they did. */
  root: string | undefined;
  /** The running kubelet that serves the root. */
  kubelet: Kubelet | undefined;
  env: NodeJS.ProcessEnv;
  /** Put before each well-known path. */
  prefix?: string;
}

const TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount/token';

/** Those of kubeadm, of EKS, GKE and AKS, of k3s and of RKE2. */
const KUBECONFIGS = [
  '/etc/kubernetes/kubelet.conf',
  '/var/lib/kubelet/kubeconfig',
  '/var/lib/rancher/k3s/agent/kubelet.kubeconfig',
  '/var/lib/rancher/rke2/agent/kubelet.kubeconfig',
];

/**
 * Never $KUBECONFIG or ~/.kube/config, nor the node's credentials for a root that is not the
 * node's: in another cluster's list, every pod here would seem to be gone.
 */
export function defaultCredentials({
  root,
  kubelet,
  env,
  prefix = '',
}: CredentialHints): Credentials {
  const isNodesRoot = kubelet !== undefined || root === undefined || root === DEFAULT_KUBELET_ROOT;
  if (!isNodesRoot) return { kind: 'none' };
  if (env['KUBERNETES_SERVICE_HOST'] && existsSync(prefix + TOKEN)) {
    return { kind: 'service-account' };
  }
  const path = kubelet?.kubeconfig ?? KUBECONFIGS.map((each) => prefix + each).find(existsSync);
  return path === undefined ? { kind: 'none' } : { kind: 'kubeconfig', path };
}

/** A cloud provider can name a node as it likes, and then only its certificate tells. */
export function defaultNodeName(from: {
  certificateSubject: string | undefined;
  kubelet: Kubelet | undefined;
  hostname: string;
}): string {
  const certified = /^CN=system:node:(.+)$/m.exec(from.certificateSubject ?? '')?.[1];
  return certified ?? (from.kubelet?.hostname ?? from.hostname).trim().toLowerCase();
}
