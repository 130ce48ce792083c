/** The pod list against what is on the node, and against what the operator typed. */
import { DoctorInputError } from '../errors.js';
import { labelOf, type PodRef } from '../finding.js';
import type { PodDirectory } from '../survey/directories.js';
import type { PodName } from '../survey/traces.js';
import type { PodList } from './pod-list.js';

/** A list made without -A is well-formed, and shows only in the pods that it leaves out. */
export function checkCoverage(
  list: PodList,
  unlisted: readonly PodDirectory[],
  names: ReadonlyMap<string, PodName>,
): PodList {
  if (list.doubt !== undefined || list.soleNamespace === undefined) return list;
  const other = unlisted
    .map(({ uid }) => names.get(uid)?.namespace)
    .find((namespace) => namespace !== undefined && namespace !== list.soleNamespace);
  if (other === undefined) return list;
  const doubt = `the pod list has only namespace ${list.soleNamespace}, and this node has pods of ${other}. Make it with -A`;
  return { ...list, doubt };
}

export function choose(wanted: string, pods: readonly Omit<PodRef, 'state'>[]): string {
  const matches = pods.filter(
    ({ uid, name, namespace }) =>
      wanted === uid || wanted === name || wanted === `${namespace}/${name}`,
  );
  const [first] = matches;
  if (!first) throw new DoctorInputError(`no pod on this node is known as ${wanted}`);
  if (matches.length === 1) return first.uid;
  const choices = matches.map((pod) => `${labelOf({ ...pod, state: 'unknown' })} (${pod.uid})`);
  throw new DoctorInputError(`${wanted} could be ${choices.join(' or ')}. Give the uid`);
}
