import { UsageError } from '../../base/errors.js';
import { podLabel } from '../../service/pod-label.js';
import { type PodRef } from '../finding.js';

/** The uid of the pod that the operator means by a name, NAMESPACE/NAME or a uid. */
export function choosePod(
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
    throw new UsageError(`no pod on this node is known as ${wanted}${why}`);
  }
  if (matches.length === 1) return first.uid;
  const choices = matches.map((pod) => `${podLabel(pod)} (${pod.uid})`);
  throw new UsageError(`${wanted} could be ${choices.join(' or ')}. Give the uid`);
}
