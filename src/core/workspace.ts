import type { Place } from '../mount/place.js';
import type { DriftWatch } from './drift.js';
import type { Driver } from './driver.js';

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

/** Teardown gives what blocks it. The reconciler wants that thrown. */
export async function orThrow(outcome: Promise<Error | undefined>): Promise<void> {
  const blocked = await outcome;
  if (blocked) throw blocked;
}
