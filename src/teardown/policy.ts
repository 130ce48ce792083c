import type { Notice } from '../base/volume-error.js';
import type { Place } from '../mount/place.js';
import { PLUGINS, QUARANTINE } from '../store/layout.js';
import type { Attribution } from './attribution.js';

/** Teardown reads these only when it needs them, since the first read may start a grace period. */
interface TeardownContext {
  /** How long until a busy mount is detached lazily. 0 or less is now, and Infinity is never. */
  readonly detachInMs: number;
  readonly signal?: AbortSignal | undefined;
  readonly notify: (notice: Notice) => void;
  /** Comes before each wait for something slow, such as a server. */
  readonly yieldSlot?: () => void;
}

export interface TeardownPolicy {
  context: TeardownContext;
  /** Made when first needed. It is outside `pods`, so a kubelet's cleanup leaves it alone. */
  quarantine: Place;
  /** The directory under which devices are staged. Their binds are never detached lazily. */
  stagingPath: string;
  /** Whose files they are, for a pod that has no record of ours. */
  pod?: Attribution['pod'];
}

/** `plugins` is for a kubelet's root, where that directory may be a symlink. */
export function policyFor(
  root: Place,
  context: TeardownContext,
  plugins = root.child(PLUGINS),
): TeardownPolicy {
  return { context, quarantine: root.child(QUARANTINE), stagingPath: plugins.path };
}
