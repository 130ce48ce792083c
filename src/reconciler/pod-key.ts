import { messageOf } from '../mount/errors.js';
import { volumePath, type VolumeLocation } from '../spec/layout.js';
import { VolumeError } from '../spec/volume-error.js';
import type { PodRecord } from '../store/pod-record.js';
import { Key, type Run } from './key.js';
import type { DesiredPod, DesiredVolume, FoundPod, PodRef, ResolvedVolume } from './ports.js';
import { VolumeKey, type VolumeEnvironment, type VolumeOwner } from './volume-key.js';

export interface PodEnvironment<Work, Request, Staged> extends VolumeEnvironment<
  Work,
  Request,
  Staged
> {
  onPodChange(pod: PodKey<Work, Request, Staged>): void;
}

export const resolved = <Work>({
  resolution,
}: DesiredVolume<Work>): ResolvedVolume<Work> | undefined =>
  resolution instanceof VolumeError ? undefined : resolution;

/** One pod directory. It decides which volume keys exist, and keeps the pod's record. */
export class PodKey<Work, Request, Staged>
  extends Key
  implements VolumeOwner<VolumeKey<Work, Request, Staged>>
{
  ref: PodRef;
  /** Also set while the pod is condemned, if it has been applied again since. */
  desired: DesiredPod<Work> | undefined;
  /** Once condemned, the directory is removed whatever comes. */
  isCondemned = false;
  isGone = false;
  /** By `volumePath`. */
  readonly volumes = new Map<string, VolumeKey<Work, Request, Staged>>();

  readonly #environment: PodEnvironment<Work, Request, Staged>;
  #mayExist = false;
  #storedRecord: string | undefined;
  #isMarkedDeleted = false;
  readonly #onMarked: { resolve(): void; reject(error: Error): void }[] = [];

  constructor(environment: PodEnvironment<Work, Request, Staged>, uid: string) {
    super(environment);
    this.#environment = environment;
    this.ref = { uid, name: '', namespace: '' };
  }

  get hasDirectory(): boolean {
    return this.#storedRecord !== undefined && !this.hasFailed;
  }

  recover({ record, isDeleted, volumes }: FoundPod): void {
    this.#mayExist = true;
    if (record) {
      this.ref = { uid: this.ref.uid, name: record.name, namespace: record.namespace };
      this.#storedRecord = JSON.stringify(record);
    }
    for (const recorded of record?.volumes ?? []) {
      const volume = this.#add(recorded.name, recorded, true);
      volume.identity = recorded.identity ?? undefined;
      volume.dependsOn = recorded.dependsOn;
      if (recorded.identity === null) volume.retire();
    }
    for (const found of volumes) {
      const volume = this.volumes.get(volumePath(found)) ?? this.#add(found.directory, found, true);
      if (found.device) volume.use(this.#environment.device(found.device));
    }
    for (const volume of this.volumes.values()) volume.isRecorded = true;
    this.#isMarkedDeleted = isDeleted;
    if (isDeleted) void this.condemn();
  }

  want(desired: DesiredPod<Work>): void {
    const before = this.desired;
    this.desired = desired;
    this.ref = { uid: desired.uid, name: desired.name, namespace: desired.namespace };
    for (const { name, resolution } of desired.volumes) {
      if (!(resolution instanceof VolumeError)) continue;
      const previous = before?.volumes.find((volume) => volume.name === name)?.resolution;
      if (previous instanceof VolumeError && previous.message === resolution.message) continue;
      const { reason: cause, message } = resolution;
      this.environment.emit({
        type: 'Warning',
        reason: 'FailedMount',
        cause,
        message,
        pod: this.ref,
        volume: name,
      });
    }
    if (!this.isCondemned) {
      this.#arrangeVolumes(desired);
      this.restart();
    }
    this.onChange();
  }

  /** Resolves once the deletion would survive a crash. Rejects if that and teardown are both stuck. */
  condemn(): Promise<void> {
    this.desired = undefined;
    if (!this.isCondemned) {
      this.isCondemned = true;
      for (const volume of this.volumes.values()) volume.retire();
      this.restart();
    }
    this.onChange();
    if (this.#isMarkedDeleted) return Promise.resolve();
    return new Promise((resolve, reject) => this.#onMarked.push({ resolve, reject }));
  }

  /** The reconciler is closing. */
  abandon(): void {
    for (const waiter of this.#onMarked.splice(0)) {
      waiter.reject(new Error(`closed before the deletion of ${this.ref.uid} was on disk`));
    }
  }

  /** The key that serves a wanted volume now, if there is one. */
  liveVolume(name: string): VolumeKey<Work, Request, Staged> | undefined {
    for (const volume of this.volumes.values()) {
      if (volume.name === name && !volume.isRetired) return volume;
    }
    return undefined;
  }

  pathOf(name: string): string | undefined {
    const volume = this.liveVolume(name);
    return volume?.isReady ? volume.path : undefined;
  }

  dependentOf(
    volume: VolumeKey<Work, Request, Staged>,
  ): VolumeKey<Work, Request, Staged> | undefined {
    const siblings = [...this.volumes.values()];
    const needs = new Set(volume.dependsOn);
    for (const name of needs) {
      for (const next of siblings.find((each) => each.name === name)?.dependsOn ?? [])
        needs.add(next);
    }
    // Two that need each other would otherwise wait for ever.
    return siblings.find((each) => each.dependsOn.includes(volume.name) && !needs.has(each.name));
  }

  onReady(ready: VolumeKey<Work, Request, Staged>): void {
    for (const volume of this.volumes.values()) {
      if (volume.dependsOn.includes(ready.name)) volume.wake();
    }
  }

  onGone(gone: VolumeKey<Work, Request, Staged>): void {
    this.volumes.delete(volumePath(gone.location));
    for (const volume of this.volumes.values()) {
      if (gone.dependsOn.includes(volume.name)) volume.wake();
    }
    if (this.desired && !this.isCondemned) this.#arrangeVolumes(this.desired);
    if (!this.isCondemned || this.volumes.size === 0) this.wake();
  }

  onChange(): void {
    this.#environment.onPodChange(this);
  }

  #add(name: string, { plugin, directory, isRaw }: VolumeLocation, isFound: boolean) {
    const location = { plugin, directory, ...(isRaw && { isRaw }) };
    const volume = new VolumeKey(this.#environment, this, { name, location, isFound });
    this.volumes.set(volumePath(location), volume);
    return volume;
  }

  #arrangeVolumes({ volumes: wanted }: DesiredPod<Work>): void {
    const unresolved = new Set(wanted.filter((each) => !resolved(each)).map(({ name }) => name));
    const kept = new Map<VolumeKey<Work, Request, Staged>, Work | undefined>();
    for (const volume of this.volumes.values()) {
      // One with no record may belong to any volume that can't be resolved yet.
      const isInDoubt =
        volume.identity === undefined ? unresolved.size > 0 : unresolved.has(volume.name);
      if (isInDoubt) kept.set(volume, undefined);
    }
    for (const desired of wanted) {
      const target = resolved(desired);
      const volume = target && this.volumes.get(volumePath(target));
      if (!volume || volume.isRetired || (volume.identity ?? target.identity) !== target.identity)
        continue;
      Object.assign(volume, {
        name: desired.name,
        identity: target.identity,
        dependsOn: target.dependsOn,
      });
      kept.set(volume, target.work);
    }
    for (const volume of this.volumes.values()) if (!kept.has(volume)) this.#retire(volume);
    for (const [volume, work] of kept) if (!volume.isRetired) volume.assign(work);

    const retired = [...this.volumes.values()].filter(({ isRetired }) => isRetired);
    for (const desired of wanted) {
      const target = resolved(desired);
      if (!target || this.volumes.has(volumePath(target))) continue;
      // Volumes with one directory name share the directory of their subPaths.
      const mustGoFirst = ({ name, location }: (typeof retired)[number]): boolean =>
        name === desired.name ||
        location.directory === target.directory ||
        target.dependsOn.includes(name);
      if (retired.some(mustGoFirst)) continue;
      const volume = this.#add(desired.name, target, false);
      Object.assign(volume, { identity: target.identity, dependsOn: target.dependsOn });
      volume.assign(target.work);
    }
  }

  #retire(volume: VolumeKey<Work, Request, Staged>): void {
    if (volume.isRetired) return;
    volume.retire();
    for (const other of this.volumes.values()) {
      if (other.dependsOn.includes(volume.name)) this.#retire(other);
    }
  }

  protected async work(run: Run): Promise<void> {
    if (this.isGone) return;
    await (this.isCondemned ? this.#remove(run) : this.#record());
  }

  async #record(): Promise<void> {
    if (!this.desired) return;
    const snapshot = [...this.volumes.values()].map((volume) => ({
      volume,
      wasRetired: volume.isRetired,
    }));
    const record: PodRecord = {
      name: this.ref.name,
      namespace: this.ref.namespace,
      volumes: snapshot.flatMap(
        ({ volume: { name, location, identity, dependsOn }, wasRetired }) =>
          wasRetired || identity !== undefined
            ? [{ name, ...location, identity: wasRetired ? null : (identity ?? null), dependsOn }]
            : [],
      ),
    };
    const text = JSON.stringify(record);
    let isStored = text === this.#storedRecord;
    try {
      if (!isStored) {
        this.#mayExist = true;
        await this.#environment.pods.recordPod(this.ref.uid, record);
        this.#storedRecord = text;
        isStored = true;
      }
      this.succeed();
    } finally {
      // A removal goes ahead regardless, since it may be what frees a full disk.
      for (const { volume, wasRetired } of snapshot) {
        if (volume.isRetired === wasRetired && (isStored || wasRetired)) this.#release(volume);
      }
    }
  }

  #release(volume: VolumeKey<Work, Request, Staged>): void {
    if (volume.isRecorded) return;
    volume.isRecorded = true;
    volume.wake();
  }

  /** Gives why the deletion is not on disk yet, if it is not. */
  async #markDeleted(): Promise<VolumeError | undefined> {
    try {
      if (this.#mayExist && !this.#isMarkedDeleted) {
        await this.#environment.pods.markDeleted(this.ref.uid);
      }
    } catch (cause) {
      const message = `teardown goes on, but a crash would undo the deletion: ${messageOf(cause)}`;
      return new VolumeError('DeletionNotStored', message, { cause, retryWithinMs: 1000 });
    }
    this.#isMarkedDeleted = true;
    for (const waiter of this.#onMarked.splice(0)) waiter.resolve();
    return undefined;
  }

  /** Teardown must finish even where nothing can be written, and then it needs no mark. */
  async #remove(run: Run): Promise<void> {
    const unmarked = await this.#markDeleted();
    const tellWaiters = (failure: Error | undefined): void => {
      if (failure) for (const waiter of this.#onMarked.splice(0)) waiter.reject(failure);
    };
    for (const volume of this.volumes.values()) this.#release(volume);
    if (this.volumes.size > 0 || run.isAborted) {
      if (!unmarked) return this.succeed();
      if ([...this.volumes.values()].some(({ hasFailed }) => hasFailed)) tellWaiters(unmarked);
      throw unmarked;
    }
    try {
      if (this.#mayExist) await this.#environment.pods.removePod(this.ref.uid, run);
    } catch (error) {
      tellWaiters(unmarked);
      throw error;
    }
    if (unmarked) tellWaiters(await this.#markDeleted());
    this.succeed();
    this.isCondemned = this.#isMarkedDeleted = this.#mayExist = false;
    this.#storedRecord = undefined;
    this.isGone = this.desired === undefined;
    this.notify({ type: 'Normal', reason: 'PodRemoved', message: 'nothing of the pod is left' });
    // Now, and not after the run: whoever hears that event must not find the pod still there.
    if (this.desired) this.want(this.desired);
    else this.onChange();
  }

  protected subject() {
    return { pod: this.ref };
  }

  protected failureReason(): string {
    return this.isCondemned ? 'FailedUnmount' : 'FailedMount';
  }

  protected mayGiveUp(): boolean {
    return false;
  }

  protected afterRun(): void {
    this.onChange();
  }
}
