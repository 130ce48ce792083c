import { hasCode } from '../../base/errors.js';
import type { WaitOptions } from '../../mount/namespace.js';
import type { Consumers } from '../../core/reconciler/consumers.js';
import type { Progress } from '../../core/reconciler/consumer-state.js';
import type { ConsumerRef } from '../../core/reconciler/ports.js';
import type { Reconciler } from '../../core/reconciler/reconciler.js';
import {
  DEFAULT_NAMESPACE,
  objectKey,
  type Container,
  type Pod,
} from '../../drivers/kubernetes/objects.js';
import { derivePodUid } from './manifests/schema/pod-schema.js';
import { allContainers } from '../../drivers/kubernetes/pod-fields.js';
import type { ChangeQueue } from './desired/change-queue.js';
import type { DesiredState } from './desired/desired-state.js';
import { SetMap } from '../../base/set-map.js';
import { describeWaits } from './status.js';
import { WaitError, Waiters } from './waiters.js';

export interface PodName {
  name: string;
  namespace?: string | undefined;
}

const EVERYTHING = '';
const WAITS_SHOWN = 20;

const keyOf = ({ name, namespace }: PodName): string => objectKey({ kind: 'Pod', name, namespace });

function containerOf(pod: Pod, name: string): Container {
  const container = allContainers(pod).find((each) => each.name === name);
  if (container) return container;
  throw new WaitError('ContainerNotFound', `${keyOf(pod.metadata)} has no container ${name}`);
}

/** Finds the node's pods by name, and waits on them. A wait sees every change asked for before it. */
export class PodTracker {
  readonly #reconciler: Reconciler;
  readonly #consumers: Consumers;
  readonly #desired: DesiredState;
  readonly #changes: ChangeQueue;
  readonly #waiters: Waiters;
  /** A pod that is being replaced shares its name with its successor. */
  readonly #uidsByName = new SetMap();
  readonly #namesByUid = new Map<string, string>();
  readonly #onRemoved = new Map<string, Set<() => void>>();

  constructor(
    reconciler: Reconciler,
    consumers: Consumers,
    desired: DesiredState,
    changes: ChangeQueue,
  ) {
    this.#reconciler = reconciler;
    this.#consumers = consumers;
    this.#desired = desired;
    this.#changes = changes;
    this.#waiters = new Waiters(changes);
  }

  /** A pod is not done with until its device is released. */
  get progress(): Progress {
    return this.#reconciler.isReleasingDevice ? 'working' : this.#consumers.progress;
  }

  /** The pods on the node that have this name, wanted or not. */
  uidsOf(pod: PodName): string[] {
    const named = [...this.#uidsByName.get(keyOf(pod))];
    // One with no record has no name, but the uid that its name would give tells it.
    const derived = derivePodUid(pod.namespace || DEFAULT_NAMESPACE, pod.name);
    return this.#namesByUid.get(derived) === keyOf({ name: '' }) ? [...named, derived] : named;
  }

  onChange(pod?: ConsumerRef): void {
    this.#waiters.notify(EVERYTHING);
    if (!pod) return;
    const { uid } = pod;
    const key = keyOf(pod);
    const known = this.#namesByUid.get(uid);
    const now = this.#consumers.phaseOf(uid) ? key : undefined;
    if (known !== now) this.#rename(uid, known, now);
    this.#waiters.notify(key);
    this.#waiters.notify(uid);
  }

  /** Its directory has gone, though it may be wanted again already. */
  onRemoved(uid: string): void {
    for (const callback of this.#onRemoved.get(uid) ?? []) callback();
    this.#onRemoved.delete(uid);
  }

  /** Gives the pod's uid, once its binds have been checked too. */
  async waitUntilReady(pod: PodName, options: WaitOptions): Promise<string> {
    if (this.#changes.pending) await this.#changes.pending;
    const wanted = this.#wanted(pod);
    const isChecked = wanted ? this.#desired.recheck(wanted.metadata.uid) : () => true;
    try {
      return await this.#waitForPod(pod, options, (_wanted, isReady) => isReady && isChecked());
    } catch (error) {
      // A ready pod passes a wait however short, even while its source is slow to answer.
      const uid = hasCode(error, 'ETIMEDOUT') ? this.#wanted(pod)?.metadata.uid : undefined;
      if (uid !== undefined && this.#consumers.phaseOf(uid) === 'ready') return uid;
      throw error;
    }
  }

  /** Gives the pod's uid, once it is ready and this container's subPaths are made and bound. */
  async prepareContainer(pod: PodName, name: string, options: WaitOptions): Promise<string> {
    if (this.#changes.pending) await this.#changes.pending;
    let isChecked: (() => boolean) | undefined;
    return this.#waitForPod(pod, options, (wanted, isReady) => {
      const container = containerOf(wanted, name);
      // While it is not ready, the volumes that were asked may be replaced.
      if (!isReady) isChecked = undefined;
      else isChecked ??= this.#desired.recheck(wanted.metadata.uid, container);
      return isChecked?.() ?? false;
    });
  }

  /** For the pods that have the name now. If some of them are being deleted, only for those. */
  async waitUntilGone(pod: PodName, options: WaitOptions): Promise<void> {
    if (this.#changes.pending) await this.#changes.pending;
    const present = this.uidsOf(pod);
    const terminating = present.filter((uid) => this.#consumers.phaseOf(uid) === 'terminating');
    const left = new Set(terminating.length > 0 ? terminating : present);
    const callbacks = [...left].map((uid) => [uid, () => void left.delete(uid)] as const);
    for (const [uid, callback] of callbacks) {
      this.#onRemoved.set(uid, (this.#onRemoved.get(uid) ?? new Set<() => void>()).add(callback));
    }
    try {
      const check = () => (left.size === 0 ? { result: undefined } : undefined);
      await this.#waiters.wait([...left], check, options, () => this.#describe([...left]));
    } finally {
      for (const [uid, callback] of callbacks) this.#onRemoved.get(uid)?.delete(callback);
    }
  }

  /** With `orBlocked`, it also ends when only a change to the objects could take things further. */
  async waitUntilSettled(options: WaitOptions, orBlocked = false): Promise<void> {
    if (this.#changes.pending) await this.#changes.pending;
    const describe = (): string => {
      const devices = this.#reconciler.devices().filter(({ phase }) => phase === 'releasing');
      const lines = [
        ...this.#consumers.unsettled().flatMap(describeWaits),
        ...devices.map(({ id, message = 'it is being released' }) => `device ${id}: ${message}`),
      ];
      const more = lines.length > WAITS_SHOWN ? [`and ${lines.length - WAITS_SHOWN} more`] : [];
      return [...lines.slice(0, WAITS_SHOWN), ...more].join('; ');
    };
    const check = () => {
      const { progress } = this;
      if (progress === 'done' || (progress === 'blocked' && orBlocked))
        return { result: undefined };
      if (progress === 'blocked' && this.#consumers.hasFailed)
        throw new WaitError('PodFailed', describe());
      return undefined;
    };
    return this.#waiters.wait([EVERYTHING], check, options, describe);
  }

  failAll(error: Error): void {
    this.#waiters.failAll(error);
  }

  #wanted(pod: PodName): Pod | undefined {
    const object = this.#desired.objects.get(keyOf(pod));
    return object?.kind === 'Pod' ? object : undefined;
  }

  #waitForPod(
    pod: PodName,
    options: WaitOptions,
    isDone: (wanted: Pod, isReady: boolean) => boolean,
  ): Promise<string> {
    const key = keyOf(pod);
    let hasBeenWanted = false;
    const check = () => {
      const wanted = this.#wanted(pod);
      if (!wanted) {
        if (hasBeenWanted)
          throw new WaitError('PodDeleted', `${key} was deleted before it was ready`);
        return undefined;
      }
      hasBeenWanted = true;
      const { uid } = wanted.metadata;
      const phase = this.#consumers.phaseOf(uid);
      if (phase === 'failed') throw new WaitError('PodFailed', this.#describe([uid]));
      return isDone(wanted, phase === 'ready') ? { result: uid } : undefined;
    };
    return this.#waiters.wait([key], check, options, () => {
      const uid = this.#wanted(pod)?.metadata.uid;
      return uid === undefined ? `${key} has not been applied` : this.#describe([uid]);
    });
  }

  #describe(uids: string[]): string {
    return uids
      .flatMap((uid) => this.#consumers.stateOf(uid) ?? [])
      .flatMap(describeWaits)
      .join('; ');
  }

  #rename(uid: string, from: string | undefined, to: string | undefined): void {
    if (from !== undefined) {
      this.#uidsByName.delete(from, uid);
      this.#namesByUid.delete(uid);
    }
    if (to === undefined) return;
    this.#uidsByName.add(to, uid);
    this.#namesByUid.set(uid, to);
  }
}
