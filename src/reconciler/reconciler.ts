import { volumePath, type VolumeLocation } from '../spec/layout.js';
import { DeviceKey, type DeviceEnvironment, type DeviceState } from './device-key.js';
import { Key } from './key.js';
import { PodKey, resolved, type PodEnvironment } from './pod-key.js';
import {
  phaseOf,
  progressOf,
  stateOf,
  type Phase,
  type PodState,
  type Progress,
} from './pod-state.js';
import type * as ports from './ports.js';
import { WorkQueue } from './work-queue.js';

export interface ReconcilerOptions<Work, Request, Staged> {
  pods: ports.PodOperations<Work, Request, Staged>;
  devices: ports.DeviceOperations<Request, Staged>;
  clock: ports.Clock;
  concurrency: number;
  detachAfterMs: number;
  onEvent(event: ports.ReconcilerEvent): void;
  /** A pod's state, or with no pod a device's, may have changed. */
  onChange(pod?: ports.PodRef): void;
}

const RELEASED_DEVICES_SHOWN = 256;

const deviceName = ({ plugin, id }: ports.DeviceRef): string => `${plugin}/${id}`;

/** Makes actual state equal desired state. It is level-triggered, and has no timer once they do. */
export class Reconciler<Work, Request, Staged> {
  readonly #options: ReconcilerOptions<Work, Request, Staged>;
  readonly #queue: WorkQueue;
  readonly #environment: PodEnvironment<Work, Request, Staged> & DeviceEnvironment<Request, Staged>;
  readonly #pods = new Map<string, PodKey<Work, Request, Staged>>();
  readonly #devices = new Map<string, DeviceKey<Request, Staged>>();
  readonly #working = new Set<PodKey<Work, Request, Staged>>();
  readonly #blocked = new Set<PodKey<Work, Request, Staged>>();
  readonly #failed = new Set<PodKey<Work, Request, Staged>>();
  readonly #releasing = new Set<DeviceKey<Request, Staged>>();
  readonly #released = new Set<DeviceKey<Request, Staged>>();
  #isComplete = false;
  #onIdle: (() => void) | undefined;

  constructor(options: ReconcilerOptions<Work, Request, Staged>) {
    this.#options = options;
    this.#queue = new WorkQueue(options.clock, options.concurrency, () => this.#onIdle?.());
    this.#environment = {
      ...options,
      queue: this.#queue,
      emit: (event) => options.onEvent(event),
      device: (ref) => this.#device(ref),
      isComplete: () => this.#isComplete,
      mayBeWanted: (plugin) => this.#mayBeWanted(plugin),
      onPodChange: (pod) => this.#onPodChange(pod),
      onDeviceChange: (device) => this.#onDeviceChange(device),
    };
  }

  /** What was there at start. Only deletions that had already begun are acted on. */
  recover(pods: readonly ports.FoundPod[], devices: readonly ports.DeviceRef[]): void {
    for (const ref of devices) this.#device(ref);
    for (const found of pods) {
      const pod = this.#pod(found.uid);
      pod.recover(found);
      pod.recount();
    }
  }

  /** Starts no operation until the returned function is called. */
  pause(): () => void {
    return this.#queue.pause();
  }

  want(desired: ports.DesiredPod<Work>): void {
    this.#pod(desired.uid).want(desired);
  }

  /** The pod has been applied again: what had failed is tried afresh. */
  reapply(uid: string): void {
    const pod = this.#pods.get(uid);
    if (!pod || phaseOf(pod) === 'ready') return;
    for (const volume of pod.volumes.values()) volume.reapply();
    pod.recount();
  }

  /** Has the binds of these volumes checked, if they are ready. The result tells when that is done. */
  recheck(uid: string, volumeNames: readonly string[], container?: string): () => boolean {
    const pod = this.#pods.get(uid);
    const checks = volumeNames.flatMap((name) => pod?.liveVolume(name)?.recheck(container) ?? []);
    return () => checks.every((isDone) => isDone());
  }

  /** Resolves once the deletion would survive a crash. Teardown goes on after that. */
  remove(uid: string): Promise<void> {
    const stored = this.#pods.get(uid)?.condemn() ?? Promise.resolve();
    // A caller that is cut short by `close` may never get to wait for it.
    stored.catch(() => undefined);
    return stored;
  }

  /** Desired state is complete, so devices that no pod uses are orphans. */
  markComplete(): void {
    if (this.#isComplete) return;
    this.#isComplete = true;
    for (const device of this.#devices.values()) {
      device.wake();
      this.#onDeviceChange(device);
    }
  }

  noteDrift(uid: string, location: VolumeLocation, message: string): void {
    this.#pods.get(uid)?.volumes.get(volumePath(location))?.noteDrift(message);
  }

  noteDeviceDrift(ref: ports.DeviceRef, message: string): void {
    for (const user of this.#devices.get(deviceName(ref))?.users ?? []) user.noteDrift(message);
  }

  /** A disk has appeared or changed, so whoever waits for one looks again. */
  wakeDevices(): void {
    for (const device of this.#devices.values()) {
      for (const user of device.users) user.retryIfFailing();
    }
  }

  hasBeenReady(uid: string, volumeName: string): boolean {
    return this.#pods.get(uid)?.liveVolume(volumeName)?.hasBeenReady ?? false;
  }

  has(uid: string): boolean {
    return this.#pods.has(uid);
  }

  /** Undefined once nothing of the pod is left. */
  phaseOf(uid: string): Phase | undefined {
    const pod = this.#pods.get(uid);
    return pod && phaseOf(pod);
  }

  stateOf(uid: string): PodState | undefined {
    const pod = this.#pods.get(uid);
    return pod && stateOf(pod);
  }

  get uids(): string[] {
    return [...this.#pods.keys()];
  }

  devices(): DeviceState<Staged>[] {
    return [...this.#devices.values()].flatMap((device) =>
      device.isForgotten ? [] : device.state(),
    );
  }

  get progress(): Progress {
    if (this.#working.size + this.#releasing.size > 0) return 'working';
    return this.#blocked.size > 0 ? 'blocked' : 'done';
  }

  get hasFailedPod(): boolean {
    return this.#failed.size > 0;
  }

  /** The pods that keep `progress` from being done. */
  unsettledPods(): PodState[] {
    return [...this.#working, ...this.#blocked].map(stateOf);
  }

  load(): { running: number; queued: number; stalledForMs: number } {
    const { running, queued, stalledForMs } = this.#queue;
    return { running: running.size, queued, stalledForMs };
  }

  /** Starts nothing more, and resolves when nothing runs. A stuck operation keeps it pending. */
  close(): Promise<void> {
    this.#queue.close();
    for (const pod of this.#working) pod.abandon();
    for (const key of this.#queue.running) if (key instanceof Key) key.abort();
    if (this.#queue.running.size === 0) return Promise.resolve();
    return new Promise((resolve) => (this.#onIdle = resolve));
  }

  #pod(uid: string): PodKey<Work, Request, Staged> {
    const known = this.#pods.get(uid);
    const pod = known && !known.isGone ? known : new PodKey(this.#environment, uid);
    this.#pods.set(uid, pod);
    return pod;
  }

  #device(ref: ports.DeviceRef): DeviceKey<Request, Staged> {
    const device = this.#devices.get(deviceName(ref)) ?? new DeviceKey(this.#environment, ref);
    this.#devices.set(deviceName(ref), device);
    return device;
  }

  #mayBeWanted(plugin: string): boolean {
    return [...this.#working].some((pod) =>
      pod.desired?.volumes.some(
        (volume) =>
          resolved(volume)?.plugin === plugin && !pod.liveVolume(volume.name)?.hasChosenDevice,
      ),
    );
  }

  #onPodChange(pod: PodKey<Work, Request, Staged>): void {
    if (pod.isGone && this.#pods.get(pod.ref.uid) === pod) this.#pods.delete(pod.ref.uid);
    const progress = progressOf(pod);
    include(this.#working, pod, progress === 'working');
    include(this.#blocked, pod, progress === 'blocked');
    include(this.#failed, pod, progress !== 'done' && phaseOf(pod) === 'failed');
    this.#options.onChange(pod.ref);
  }

  #onDeviceChange(device: DeviceKey<Request, Staged>): void {
    include(this.#releasing, device, device.phase === 'releasing');
    include(this.#released, device, device.phase === 'released');
    const [oldest] = this.#released;
    if (oldest && this.#released.size > RELEASED_DEVICES_SHOWN) {
      this.#released.delete(oldest);
      this.#devices.delete(deviceName(oldest.ref));
    }
    this.#options.onChange();
  }
}

function include<Item>(set: Set<Item>, item: Item, isMember: boolean): void {
  if (isMember) set.add(item);
  else set.delete(item);
}
