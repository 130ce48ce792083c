/** The contract of every kind of volume, built in or an embedder's. */
import type { Place } from '../mount/place.js';
import type { DeviceRef, OperationContext, VolumeReady } from './reconciler/ports.js';
import type { Contents } from '../teardown/site.js';
import type { VolumeSetup } from './volume/setup.js';

/** `Spec` is plain data. A volume is set up again whenever its spec is no longer equal. */
export interface Driver<Spec = unknown, Request = unknown> {
  /** Also its directory, with "/" as "~". */
  readonly name: string;
  /** What teardown does with files left in its directory: `kept` ones go to quarantine. */
  readonly contents: Contents;
  /** It has no directory under the consumer's, as with hostPath. */
  readonly hasNoDirectory?: boolean;
  /** Its files can be made again, so teardown needn't wait for containers to let go. */
  readonly isRegenerable?: boolean;
  /** For volumes that are bound from something which is mounted once for all its consumers. */
  readonly staging?: {
    open: OpenStager<Request>;
    /** Undefined if this volume needs no staging after all. */
    needOf(spec: Spec, setup: VolumeSetup): Promise<{ id: string; request: Request } | undefined>;
  };
  /** The path on the node that its data is at, if it has one. */
  hostPathOf?(spec: Spec): string;
  /** Idempotent: it also adopts, refreshes and repairs. Its directory exists. */
  setUp(spec: Spec, setup: VolumeSetup, staged: Staged | undefined): Promise<Ready>;
  /** Runs once the directory is unmounted, and before it is removed. An orphan has no spec. */
  release?(volume: { path: string; consumerUid: string; signal: AbortSignal }): Promise<void>;
  /** Drops what it keeps in memory for a volume that has gone. */
  forget?(path: string): void;
}

export type Ready = Pick<VolumeReady, 'path' | 'refreshInMs' | 'stale'>;

export interface Staged {
  /** What volumes bind. Its batches fail unless it still holds what was staged. */
  source: Place;
  mountId: number;
  isRaw: boolean;
  /** Such as /dev/nvme1n1. */
  devicePath?: string | undefined;
}

export interface FoundStagings {
  staged: DeviceRef[];
  /** Whose bind each mount in a consumer's directory is, by its path. */
  users: Map<string, DeviceRef>;
}

/**
 * Calls for one device never overlap, even past the deadline. Their signal aborts at the deadline,
 * at close, and for `stage` when the volume that asked is no longer wanted.
 */
export interface Stager<Request = unknown> {
  /** After this long the waiting volume is told, and the call counts as possibly done. */
  readonly deadlineMs: number;
  /** What an earlier run left. */
  recover(): Promise<FoundStagings>;
  /** Runs for each volume that is about to bind, so it adopts what is right and refuses a conflict. */
  stage(
    device: DeviceRef,
    request: Request,
    context: OperationContext & { readonly isRepair: boolean },
  ): Promise<Staged>;
  /** Resolves only once the device is safe to detach, or with false if it was never ours. */
  unstage(device: DeviceRef, context: OperationContext): Promise<boolean>;
  close(): void;
}

/** Called once for a root, however many drivers name it. */
export type OpenStager<Request = unknown> = (host: {
  root: Place;
  /** The mode of the directories that lead to volumes. */
  parentMode: number;
  /** The names of the drivers that use it. */
  drivers: readonly string[];
  /** Has the volumes that wait for a device look again. */
  wake: () => void;
}) => Stager<Request>;
