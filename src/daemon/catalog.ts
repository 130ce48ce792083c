/** Desired state from its two sources. Each object belongs to the folder or to the API. */
import { isDeepStrictEqual } from 'node:util';
import type { Engine } from '../manager/engine.js';
import type { PodStatus } from '../manager/status.js';
import { hasCode, messageOf } from '../mount/errors.js';
import { objectKey, refOf, type KubeObject, type ObjectRef } from '../spec/objects.js';
import type { Applied, AppliedStore } from './applied-store.js';
import { planFolder } from './folder-plan.js';
import type { Reading } from './folder-reader.js';
import { WHY_LOST, explainLostSecrets } from './lost-secrets.js';
import { hasUnclaimedPods, whyManifestsAreMissed } from './manifest-mark.js';
import { ApiError, type DaemonStatus, type ObjectResult } from './protocol.js';

const keyOf = (object: KubeObject): string => objectKey(refOf(object));
const labelOf = (ref: ObjectRef): string => objectKey(ref).replace('/', ' ');

function storageError(error: unknown): never {
  if (!hasCode(error, 'ENOSPC', 'EDQUOT')) throw error;
  throw new ApiError(
    507,
    'DiskFull',
    `the root's disk is full, so nothing was applied: ${messageOf(error)}`,
  );
}

export class Catalog {
  readonly #engine: Engine;
  readonly #store: AppliedStore;
  readonly #hasFolder: boolean;
  readonly #fromFolder = new Map<string, KubeObject>();
  #folderProblems: readonly string[] = [];
  #skipped = new Set<string>();
  #isFolderComplete = false;
  #hasStarted = false;
  #isComplete = false;
  #turn: Promise<unknown> = Promise.resolve();
  /** Something has been let go of, which the folder may be waiting for. */
  onReleased: (() => void) | undefined;

  constructor(engine: Engine, store: AppliedStore, hasFolder: boolean) {
    this.#engine = engine;
    this.#store = store;
    this.#hasFolder = hasFolder;
    for (const message of store.damage)
      this.#warn(
        'DamagedRecord',
        `${message}. No orphan is removed until it is applied again or deleted`,
      );
    for (const ref of store.lostSecrets)
      this.#warn('SecretLost', `${labelOf(ref)} is gone. ${WHY_LOST}`);
  }

  get hasStarted(): boolean {
    return this.#hasStarted;
  }

  get problems(): string[] {
    return [...this.#store.damage, ...this.#folderProblems];
  }

  get isComplete(): boolean {
    return this.#isComplete;
  }

  /** Hands the stored objects to the manager, if the folder's first reading has not done so. */
  start(): Promise<void> {
    return this.#inTurn(async () => {
      await this.#change([], []);
      await this.#removeOrphansOnceSure();
    });
  }

  status(): DaemonStatus {
    const { pods, devices } = this.#engine.status();
    const lost = this.#store.lostSecrets;
    const explained = pods.map((pod) => explainLostSecrets(pod, lost));
    return { pods: explained, devices, problems: this.problems, isComplete: this.#isComplete };
  }

  statusOf(uid: string): PodStatus | undefined {
    const pod = this.#engine.statusOf(uid);
    return pod && explainLostSecrets(pod, this.#store.lostSecrets);
  }

  ownerOf(ref: ObjectRef): 'api' | 'folder' {
    return this.#fromFolder.has(objectKey(ref)) ? 'folder' : 'api';
  }

  /** Resolves once the objects are on disk. If one is refused, none is applied. */
  async apply(records: readonly Applied[]): Promise<ObjectResult[]> {
    const objects = records.map(({ object }) => object);
    const { results, latched } = await this.#inTurn(async () => {
      await this.#change([], []);
      this.#refuseFolderObjects(objects.map(refOf));
      this.#engine.desired.check(objects, []);
      const results = objects.map((object): ObjectResult => ({
        ...refOf(object),
        result: this.#effectOf(object),
      }));
      // An unchanged object is not written, so that applying it again works on a full disk.
      const changed = records.filter((_, index) => results[index]?.result !== 'unchanged');
      await this.#store.put(changed).catch(storageError);
      return { results, latched: this.#engine.change(objects) };
    });
    await latched;
    await this.#inTurn(() => this.#removeOrphansOnceSure());
    return results;
  }

  /** Resolves once the deletions would survive a crash. */
  async delete(refs: readonly ObjectRef[]): Promise<ObjectResult[]> {
    const { results, latched } = await this.#inTurn(async () => {
      await this.#change([], []);
      this.#refuseFolderObjects(refs);
      const results = refs.map((ref): ObjectResult => {
        const exists =
          this.#store.has(ref) || (ref.kind === 'Pod' && this.#engine.pods.uidsOf(ref).length > 0);
        return { ...ref, result: exists ? 'deleted' : 'absent' };
      });
      // The record goes first: after a crash in between, the pod is an orphan and still goes.
      await this.#store.remove(refs.filter((ref) => this.#store.has(ref)));
      return { results, latched: this.#engine.change([], refs) };
    });
    await latched;
    if (this.#folderProblems.length > 0) this.onReleased?.();
    await this.#inTurn(() => this.#removeOrphansOnceSure());
    return results;
  }

  async takeReading(reading: Reading, isStill: boolean): Promise<void> {
    const { reconciler, pods } = this.#engine;
    const { latched } = await this.#inTurn(async () => {
      // Half of the objects, met by pods that are already there, could take a volume away.
      if (!isStill && !this.#hasStarted && hasUnclaimedPods(this.#engine)) return {};
      let uids: Map<string, KubeObject> | undefined;
      const plan = planFolder(reading, {
        current: this.#fromFolder,
        isStill,
        clashOf: (object) => {
          if (this.#store.has(refOf(object)))
            return 'was also applied through the API, which keeps it until it is deleted there';
          const owner =
            object.kind === 'Pod' && (uids ??= this.#storedPodsByUid()).get(object.metadata.uid);
          return owner
            ? `has the uid of ${labelOf(refOf(owner))}, which the API applied`
            : undefined;
        },
        isUnclaimed: ({ metadata }) =>
          [metadata.uid, ...pods.uidsOf(metadata)].some(
            (uid) => reconciler.phaseOf(uid) === 'recovered',
          ),
      });
      if (isStill) this.#report(plan.problems, reading);
      const removed = plan.removed.map(refOf);
      // A change that the manager refuses is made whole or not at all, and so is our copy.
      this.#engine.desired.check(plan.applied, removed.map(objectKey));
      for (const ref of removed) this.#fromFolder.delete(objectKey(ref));
      for (const object of plan.applied) this.#fromFolder.set(keyOf(object), object);
      this.#isFolderComplete = plan.isComplete;
      // A pod that has just changed may have given up a uid that another waits for.
      if (plan.applied.length > 0 && plan.problems.length > 0) this.onReleased?.();
      return { latched: this.#change(plan.applied, removed) };
    });
    await latched;
    await this.#inTurn(() => this.#removeOrphansOnceSure());
  }

  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => undefined);
    return result;
  }

  /** The first change brings the stored objects, so that no pod sees one source without the other. */
  async #change(applied: readonly KubeObject[], removed: readonly ObjectRef[]): Promise<void> {
    const all = this.#hasStarted ? applied : [...this.#store.objects.values(), ...applied];
    const isPartial = this.#store.damage.length > 0 || (this.#hasFolder && !this.#isFolderComplete);
    if (!this.#hasStarted && isPartial)
      this.#engine.desired.doubtAbsences(this.#engine.reconciler.uids);
    this.#hasStarted = true;
    if (all.length + removed.length > 0) await this.#engine.change(all, removed);
  }

  async #removeOrphansOnceSure(): Promise<void> {
    if (this.#isComplete || !this.#hasStarted) return;
    if (!this.#hasFolder) {
      const missed = await whyManifestsAreMissed(this.#engine);
      this.#report(missed ? [missed] : []);
      this.#isFolderComplete = missed === undefined;
    }
    if (!this.#isFolderComplete || this.#store.damage.length > 0) return;
    this.#isComplete = true;
    // Not awaited: one orphan's trouble must not hold up the next change.
    this.#engine
      .removeOrphans()
      .catch((error: unknown) => this.#warn('FailedOrphanRemoval', messageOf(error)));
  }

  #effectOf(object: KubeObject): ObjectResult['result'] {
    const stored = this.#store.objects.get(keyOf(object));
    if (!stored) return 'created';
    return isDeepStrictEqual(stored, object) ? 'unchanged' : 'configured';
  }

  #storedPodsByUid(): Map<string, KubeObject> {
    const pods = [...this.#store.objects.values()].filter((object) => object.kind === 'Pod');
    return new Map(pods.map((pod) => [pod.metadata.uid, pod]));
  }

  #refuseFolderObjects(refs: readonly ObjectRef[]): void {
    const clash = refs.find((ref) => this.ownerOf(ref) === 'folder');
    if (!clash) return;
    throw new ApiError(
      409,
      'OwnedByFolder',
      `${labelOf(clash)} belongs to the manifest folder. Change it there`,
    );
  }

  /** Each problem and note is announced once, when it appears. */
  #report(problems: readonly string[], reading?: Reading): void {
    const known = new Set(this.#folderProblems);
    for (const message of problems) if (!known.has(message)) this.#warn('InvalidManifest', message);
    if (known.size > 0 && problems.length === 0) {
      this.#engine.emit({
        type: 'Normal',
        reason: 'ManifestsValid',
        message: 'the manifests have no problem now',
      });
    }
    this.#folderProblems = problems;
    const skipped = new Set(reading?.files.flatMap((file) => file.skipped));
    for (const message of skipped) {
      if (!this.#skipped.has(message))
        this.#engine.emit({ type: 'Normal', reason: 'Skipped', message });
    }
    this.#skipped = skipped;
  }

  #warn(reason: string, message: string): void {
    this.#engine.emit({ type: 'Warning', reason, message });
  }
}
