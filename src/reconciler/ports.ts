/** What the reconciler is told, and what it can have done. It knows no kind of volume by name. */
import type { VolumeLocation } from '../spec/layout.js';
import type { NamespacedName } from '../spec/objects.js';
import type { Notice, VolumeError } from '../spec/volume-error.js';
import type { PodRecord } from '../store/pod-record.js';

/** A volume that can be set up. `Work` is whatever the operations need to do that. */
export interface ResolvedVolume<Work> extends VolumeLocation {
  /** When this changes, the volume is replaced. */
  identity: string;
  dependsOn: readonly string[];
  /** A new object when the setup should run again. */
  work: Work;
}

export interface DesiredVolume<Work> {
  name: string;
  /** An error takes nothing away from a volume that is there. */
  resolution: ResolvedVolume<Work> | VolumeError;
  /** Where it would go, if an error leaves that known. For status only. */
  location?: VolumeLocation | undefined;
}

export interface DesiredPod<Work> extends PodRef {
  volumes: readonly DesiredVolume<Work>[];
}

export interface FoundPod {
  uid: string;
  record: PodRecord | undefined;
  isDeleted: boolean;
  /** `device`: the staged device that the mount table shows the volume to be a bind of. */
  volumes: readonly (VolumeLocation & { device?: DeviceRef | undefined })[];
}

export interface DeviceRef {
  plugin: string;
  id: string;
}

export interface OperationContext {
  /** Aborts when the reconciler closes, or when what is being set up is no longer wanted. */
  readonly signal: AbortSignal;
  readonly notify: (notice: Notice) => void;
  /** Comes before a slow wait. The key stays held, and another gets the concurrency slot. */
  readonly yieldSlot: () => void;
  /** Shows in status what a long step is doing. It yields the slot too. */
  readonly reportProgress: (reason: string, message: string) => void;
  /** How long until a busy mount may be detached lazily. */
  readonly detachInMs: number;
}

export interface SetUpOperation<Staged> extends OperationContext {
  /** It has been ready, and not applied since. Whatever is missing now was taken away. */
  readonly isRepair: boolean;
  readonly dependencies: Readonly<Record<string, string>>;
  /** What `stage` gave, for a volume that has a device. */
  readonly staged: Staged | undefined;
  /** The containers that a runtime is about to start. */
  readonly starting: readonly string[];
  /** What the last setup gave, if nothing has changed since and its binds only need a recheck. */
  readonly unchanged: VolumeReady | undefined;
}

/** Why a volume still has its old contents. */
export interface Staleness {
  reason: string;
  message: string;
}

export interface VolumeReady {
  path: string;
  refreshInMs?: number | undefined;
  stale?: Staleness | undefined;
  /** The mount that was on top of its directory, and whether that is someone else's. */
  mountId?: number | undefined;
  isCovered?: boolean | undefined;
}

/**
 * Each operation resolves when done and throws otherwise, a VolumeError if it can say why. Each
 * can be repeated. At most one runs at a time for a pod, a volume or a device.
 */
export interface PodOperations<Work, Request, Staged> {
  /** Makes the pod's directory, and stores the record. */
  recordPod(uid: string, record: PodRecord): Promise<void>;
  markDeleted(uid: string): Promise<void>;
  removePod(uid: string, context: OperationContext): Promise<void>;
  /** The device that must be staged before `setUp`, if any. */
  deviceOf(
    work: Work,
    context: OperationContext,
  ): Promise<(DeviceRef & { request: Request }) | undefined>;
  setUp(work: Work, context: SetUpOperation<Staged>): Promise<VolumeReady>;
  /** Unlinks a volume's files if they are secret. For one whose teardown has to wait. */
  wipeSecrets(uid: string, volume: VolumeLocation): Promise<void>;
  tearDown(
    uid: string,
    volume: VolumeLocation,
    context: OperationContext & { readonly isWholePod: boolean },
  ): Promise<void>;
}

export interface DeviceOperations<Request, Staged> {
  /**
   * Runs for each volume that is about to use the device, so it must adopt a device that is staged
   * and refuse a request that conflicts. `isRepair`: that volume has been ready since it was applied.
   */
  stage(
    device: DeviceRef,
    request: Request,
    context: OperationContext & { readonly isRepair: boolean },
  ): Promise<Staged>;
  /**
   * Resolves only once the device is safe to detach. A volume found at start may use the device
   * without the reconciler knowing, so this must ask the kernel too. `unknown`: it never had the
   * device, which someone else may be using, so it can't say that.
   */
  unstage(device: DeviceRef, context: OperationContext): Promise<'unknown' | void>;
}

export interface Clock {
  now(): number;
  /** Returns the function that cancels it. */
  after(ms: number, action: () => void): () => void;
  /** From 0 up to 1, for jitter. */
  random(): number;
}

export interface PodRef extends NamespacedName {
  uid: string;
}

export interface ReconcilerEvent extends Notice {
  /** For a failure, the reason that status gives. */
  cause?: string | undefined;
  pod?: PodRef | undefined;
  volume?: string | undefined;
  device?: DeviceRef | undefined;
}
