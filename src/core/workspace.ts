import type { Place } from '../mount/place.js';
import type { OperationContext } from './reconciler/ports.js';
import { PLUGINS, QUARANTINE } from '../store/layout.js';
import type { TeardownPolicy } from '../teardown/site.js';
import type { Driver } from './driver.js';
import type { DriftWatch } from './drift.js';

export type OperationName = 'setUp' | 'tearDown' | 'stage' | 'unstage';

/** Runs around each operation, to time it. */
export type Around = <Result>(
  operation: OperationName,
  driver: string,
  run: () => Promise<Result>,
) => Promise<Result>;

/** What every operation under one root shares. */
export interface Workspace {
  root: Place;
  drivers: ReadonlyMap<string, Driver>;
  around: Around;
  drift: DriftWatch;
  /** The mode of the directories that lead to volumes. */
  parentMode: number;
}

// A class, since a getter in an object literal makes V8 keep the whole operation until a full GC.
class OperationPolicy implements TeardownPolicy {
  readonly quarantine: Place;
  readonly stagingPath: string;
  readonly notify: OperationContext['notify'];
  readonly beforeSlowCall: () => void;
  readonly #context: OperationContext;

  constructor(root: Place, context: OperationContext) {
    this.quarantine = root.child(QUARANTINE);
    this.stagingPath = root.child(PLUGINS).path;
    this.notify = context.notify;
    this.beforeSlowCall = context.yieldSlot;
    this.#context = context;
  }

  /** The grace period starts when it is first asked about. */
  get detachInMs(): number {
    return this.#context.detachInMs;
  }

  get signal(): AbortSignal {
    return this.#context.signal;
  }
}

export const policyFor = (root: Place, context: OperationContext): TeardownPolicy =>
  new OperationPolicy(root, context);

/** Teardown gives what blocks it. The reconciler wants that thrown. */
export async function orThrow(outcome: Promise<Error | undefined>): Promise<void> {
  const blocked = await outcome;
  if (blocked) throw blocked;
}
