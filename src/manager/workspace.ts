import type { Mounter } from '../mount/mounter.js';
import type { Place } from '../mount/place.js';
import type { OperationContext } from '../reconciler/ports.js';
import { PLUGINS, QUARANTINE } from '../spec/layout.js';
import type { TeardownPolicy } from '../teardown/site.js';
import type { DriftWatch } from './drift.js';
import type { PluginRegistry } from './plugin-registry.js';

/** What every operation of one manager shares. */
export interface Workspace {
  root: Place;
  mounter: Mounter;
  plugins: PluginRegistry;
  drift: DriftWatch;
  /** The mode of the directories that lead to volumes. */
  parentMode: number;
}

export function policyFor(
  root: Place,
  context: OperationContext,
  afterUnmount?: () => Promise<void>,
): TeardownPolicy {
  return {
    quarantine: root.child(QUARANTINE),
    stagingPath: root.child(PLUGINS).path,
    // The grace period starts when it is first asked about.
    get detachInMs() {
      return context.detachInMs;
    },
    notify: context.notify,
    beforeSlowCall: context.yieldSlot,
    signal: context.signal,
    afterUnmount,
  };
}

/** Teardown gives what blocks it. The reconciler wants that thrown. */
export async function orThrow(outcome: Promise<Error | undefined>): Promise<void> {
  const blocked = await outcome;
  if (blocked) throw blocked;
}
