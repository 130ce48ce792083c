import {
  objectKey,
  refOf,
  type KubeObject,
  type ObjectRef,
} from '../../drivers/kubernetes/objects.js';

export const keyOf = (object: KubeObject): string => objectKey(refOf(object));

/** Such as `Pod default/web`. */
export const objectLabel = (subject: KubeObject | ObjectRef): string =>
  objectKey('metadata' in subject ? refOf(subject) : subject).replace('/', ' ');
