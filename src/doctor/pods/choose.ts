import { DoctorInputError } from '../errors.js';
import { labelOf, type PodRef } from '../finding.js';

/** The uid of the pod that the operator means by a name, NAMESPACE/NAME or a uid. */
export function choose(
  wanted: string,
  pods: readonly Omit<PodRef, 'state'>[],
  doubt: string | undefined,
): string {
  const matches = pods.filter(
    ({ uid, name, namespace }) =>
      wanted === uid || wanted === name || wanted === `${namespace}/${name}`,
  );
  const [first] = matches;
  if (!first) {
    const why = doubt === undefined ? '' : `. Its uid may work, since ${doubt}`;
    throw new DoctorInputError(`no pod on this node is known as ${wanted}${why}`);
  }
  if (matches.length === 1) return first.uid;
  const choices = matches.map((pod) => `${labelOf(pod)} (${pod.uid})`);
  throw new DoctorInputError(`${wanted} could be ${choices.join(' or ')}. Give the uid`);
}
