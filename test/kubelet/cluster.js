// The node that scripts/lab/node.sh has started. Tests here share its mount namespace.
import { run } from '../support/index.js';

export const { KUBELET_ROOT } = process.env;
if (!KUBELET_ROOT) throw new Error('These tests need a kubelet. Run npm run test:kubelet.');

export const kubectl = (args, input) => run('kubectl', args, { input });

/** What every container needs on this node: the one image that it has. */
export const IMAGE = { image: 'localhost/pause:1', imagePullPolicy: 'Never' };

/** What every pod needs, with no scheduler and no network. */
export const ON_NODE = { nodeName: 'node1', hostNetwork: true, terminationGracePeriodSeconds: 1 };

export function applyToCluster(objects) {
  const items = objects.map((object) => ({ apiVersion: 'v1', ...object }));
  kubectl(['apply', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
}

/** Waits until the pod is ready, and gives it as the API server has it. */
export function runningPod(name) {
  kubectl(['wait', '--for=condition=Ready', `pod/${name}`, '--timeout=90s']);
  return JSON.parse(kubectl(['get', 'pod', name, '-o', 'json']));
}
