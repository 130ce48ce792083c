/** Whether a pod is gone. Pure. In any doubt, it is not. */
import type { ListedPod, PodList } from './pods/pod-list.js';
import type { Workloads } from './survey/workloads.js';

export type PodState =
  /** The cluster wants it. */
  | 'live'
  /** The kubelet runs it from a file, so the cluster's list says nothing about it. */
  | 'static'
  /** Deleted, with containers that have yet to stop. */
  | 'stopping'
  /** Gone from the cluster, with a process that still runs. */
  | 'lingering'
  /** Deleted and stopped. The kubelet is tearing it down. */
  | 'terminating'
  /** Succeeded or Failed. The kubelet tears its volumes down too. */
  | 'finished'
  | 'orphaned'
  | 'unknown';

interface Evidence {
  uid: string;
  modifiedMs: number;
  list: PodList;
  workloads: Workloads;
  /** The uids in the manifests of static pods. */
  staticUids: ReadonlySet<string>;
  nowMs: number;
}

interface Verdict {
  state: PodState;
  /** How long it is known to have been stopped or gone. */
  ageMs: number;
}

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;
const CONFIG_HASH = /^[\da-f]{32}$/;

/** The states in which nothing of the pod runs, or ever will again. */
export const isStopped = (state: PodState): boolean =>
  state === 'terminating' || state === 'finished' || state === 'orphaned';

/** A list can't know of a pod that came after it, and such a pod may have no process yet. */
export const isNewerThan = (
  list: PodList,
  { uid, modifiedMs }: Pick<Evidence, 'uid' | 'modifiedMs'>,
): boolean => modifiedMs > list.takenMs && UUID.test(uid) && !list.pods.has(uid);

function stateOfListed(pod: ListedPod, hasProcesses: boolean): PodState {
  const isRunning = hasProcesses || pod.runningContainers.length > 0;
  if (pod.deletedMs !== undefined) return isRunning ? 'stopping' : 'terminating';
  return !isRunning && (pod.phase === 'Succeeded' || pod.phase === 'Failed') ? 'finished' : 'live';
}

export function judgePod(evidence: Evidence): Verdict {
  const { uid, modifiedMs, list, workloads, nowMs } = evidence;
  const listed = list.pods.get(uid);
  const hasProcesses = workloads.byPod.has(uid);
  if (listed?.isStatic || evidence.staticUids.has(uid) || CONFIG_HASH.test(uid)) {
    return { state: 'static', ageMs: 0 };
  }
  if (listed) {
    const times = [listed.deletedMs, listed.lastExitMs].filter((ms) => ms !== undefined);
    const sinceMs = times.length > 0 ? Math.max(...times) : modifiedMs;
    return { state: stateOfListed(listed, hasProcesses), ageMs: Math.max(0, nowMs - sinceMs) };
  }
  // The API server gives out only UUIDs, so its list can't speak for any other name.
  const isUnlistable = !UUID.test(uid) || isNewerThan(list, evidence);
  if (list.doubt !== undefined || isUnlistable) return { state: 'unknown', ageMs: 0 };
  if (hasProcesses) return { state: 'lingering', ageMs: 0 };
  if (workloads.doubt !== undefined) return { state: 'unknown', ageMs: 0 };
  return { state: 'orphaned', ageMs: list.takenMs - modifiedMs };
}
