import type { Place } from '../../mount/place.js';
import { namesIn } from '../../teardown/consumer-directory.js';
import type { Kubelet } from '../kubelet-process.js';
import { namesInLogs } from '../survey/pod-names.js';
import type { ListedPod, PodList } from './pod-list.js';

/** A list from the wrong cluster or namespace looks valid, so it is compared with the node. */
export async function doubtAboutCoverage(
  { pods: listed, soleNamespace }: PodList,
  node: { pods: Place; logsPath: string; kubelet: Kubelet | undefined },
): Promise<string | undefined> {
  const isRunning = (pod: ListedPod): boolean => pod.runningContainers.length > 0;
  const expectsOne = node.kubelet !== undefined && [...listed.values()].some(isRunning);
  if (!expectsOne && soleNamespace === undefined) return undefined;
  const uids = await namesIn(node.pods);
  if (expectsOne && !uids.some((uid) => listed.has(uid))) {
    return "no pod in the list has a directory here, so it may be another cluster's or node's";
  }
  if (soleNamespace === undefined) return undefined;
  const names = await namesInLogs(node.pods.namespace, node.logsPath);
  const other = uids
    .map((uid) => names.get(uid)?.namespace)
    .find((namespace) => namespace !== undefined && namespace !== soleNamespace);
  return (
    other &&
    `the pod list has only namespace ${soleNamespace}, and this node has pods of ${other}. Make it with -A`
  );
}
