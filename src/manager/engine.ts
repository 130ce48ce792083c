import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../mount/errors.js';
import { mounterFor } from '../mount/mounter.js';
import { Namespace } from '../mount/namespace.js';
import { mapSliced, type Sliced } from '../mount/slices.js';
import * as steps from '../mount/steps.js';
import { builtInPlugins } from '../plugins/index.js';
import { systemClock } from '../reconciler/clock.js';
import type { DeviceRef, FoundPod, PodRef, ReconcilerEvent } from '../reconciler/ports.js';
import { Reconciler } from '../reconciler/reconciler.js';
import { DIRECTORY_MODE, PODS } from '../spec/layout.js';
import { objectKey, refOf, type KubeObject, type ObjectRef } from '../spec/objects.js';
import { claimRoot, type Root } from '../store/root.js';
import { ChangeQueue } from './change-queue.js';
import { Claims } from './claims.js';
import { kernelHasRecursiveReadOnly } from './container-mounts.js';
import { DesiredState } from './desired-state.js';
import { Devices, type StagedDevice, type StageRequest } from './devices.js';
import { DriftWatch } from './drift.js';
import { intercepted, type Interceptor } from './intercept.js';
import { keptBy, type Keep } from './keep.js';
import { checkManagerOptions, type VolumeManagerOptions } from './options.js';
import { PluginRegistry } from './plugin-registry.js';
import { NodePodOperations } from './pod-operations.js';
import { PodTracker } from './pod-tracker.js';
import { findPods } from './recovery.js';
import type { Work } from './resolve.js';
import {
  deviceStatusOf,
  podStatusOf,
  type PodStatus,
  type Status,
  type VolumeEvent,
} from './status.js';
import { closedError } from './waiters.js';

const DEFAULT_DETACH_AFTER_MS = 5000;
const DEFAULT_CONCURRENCY = 32;
const TRAVERSABLE_MODE = 0o711;
/** How long `close` waits for operations in flight. One that is stuck is left behind. */
const CLOSE_GRACE_MS = 1000;
const ROUTINE_EVENTS = new Set(['SuccessfulMountVolume', 'SuccessfulUnmountVolume']);

/** A promise, while a large input is still being validated. */
type Validated<Item> = readonly Item[] | Promise<readonly Item[]>;

export interface EngineHooks {
  /** The engine takes it over, and releases it. */
  namespace?: Namespace | undefined;
  around?: Interceptor | undefined;
  /** Unlike a later subscriber, it hears the events of the opening too. */
  onEvent?: ((event: VolumeEvent) => void) | undefined;
}

/** The manager's parts, wired together. It takes validated objects. The commands use it directly. */
export class Engine {
  readonly #closed = new AbortController();
  readonly root: Root;
  readonly reconciler: Reconciler<Work, StageRequest, StagedDevice>;
  readonly desired: DesiredState;
  readonly changes = new ChangeQueue(() => this.reconciler.pause(), this.#closed.signal);
  readonly pods: PodTracker;
  readonly #logger: VolumeManagerOptions['logger'];
  readonly #listeners = new Set<(event: VolumeEvent) => void>();
  readonly #drift: DriftWatch;
  readonly #devices: Devices;
  readonly #claims: Claims;
  readonly #announcedReady = new Set<string>();
  #hasRecursiveReadOnly = false;
  #closing: Promise<void> | undefined;

  static async open(options: VolumeManagerOptions, hooks: EngineHooks = {}): Promise<Engine> {
    checkManagerOptions(options);
    const plugins = new PluginRegistry(builtInPlugins(options), options.plugins);
    const namespace = hooks.namespace ?? Namespace.acquire(options.mountNamespace);
    const parentMode = options.allowNonRoot ? TRAVERSABLE_MODE : DIRECTORY_MODE;
    let root: Root | undefined;
    let engine: Engine | undefined;
    try {
      root = await claimRoot(namespace, options.root, parentMode);
      const [{ mode }] = await root.place.run([
        steps.stat(),
        steps.enter(PODS, { create: parentMode }),
      ]);
      if (options.allowNonRoot) {
        const openUp = steps.change({ mode: (mode & 0o7777) | TRAVERSABLE_MODE });
        await root.place.run([openUp, steps.enter(PODS), steps.change({ mode: parentMode })]);
      }
      // Read here, where it doesn't hold up the event loop.
      await namespace.index.current();
      engine = new Engine(options, {
        root,
        plugins,
        parentMode,
        around: hooks.around,
        claims: await Claims.open(root.place),
      });
      if (hooks.onEvent) engine.subscribe(hooks.onEvent);
      engine.#hasRecursiveReadOnly = await kernelHasRecursiveReadOnly(root.place);
      await engine.#recover();
      return engine;
    } catch (error) {
      if (engine) {
        await engine.close();
      } else {
        root?.close();
        namespace.release();
      }
      throw error;
    }
  }

  private constructor(
    options: VolumeManagerOptions,
    parts: {
      root: Root;
      plugins: PluginRegistry;
      parentMode: number;
      claims: Claims;
      around: Interceptor | undefined;
    },
  ) {
    const { root, plugins, parentMode, claims } = parts;
    const { namespace } = root.place;
    this.root = root;
    this.#claims = claims;
    this.#logger = options.logger;
    this.#drift = new DriftWatch(root.place, (error) => {
      this.emit({ type: 'Warning', reason: 'FailedWatch', message: messageOf(error) });
    });
    // A plugin must not be able to close the manager's namespace.
    const mounter = { ...mounterFor(namespace), close: () => undefined };
    const workspace = { root: root.place, mounter, plugins, parentMode, drift: this.#drift };
    this.#devices = new Devices(workspace, {
      onDiskChange: () => this.reconciler.wakeDevices(),
      onStagingLost: (device, message) => this.reconciler.noteDeviceDrift(device, message),
    });
    const pods = new NodePodOperations({
      ...workspace,
      claims,
      devices: this.#devices,
      onDrift: (uid, volume, message) => this.reconciler.noteDrift(uid, volume, message),
    });
    this.reconciler = new Reconciler({
      ...intercepted({ pods, devices: this.#devices }, parts.around),
      clock: systemClock,
      concurrency: options.concurrency ?? DEFAULT_CONCURRENCY,
      detachAfterMs: options.detachAfterMs ?? DEFAULT_DETACH_AFTER_MS,
      onEvent: (event) => this.#onEvent(event),
      onChange: (pod) => this.#onChange(pod),
    });
    const emit = (event: ReconcilerEvent): void => this.emit(event);
    this.desired = new DesiredState({ plugins, claims, reconciler: this.reconciler, emit });
    this.pods = new PodTracker(this.reconciler, this.desired, this.changes);
  }

  /** Applies and deletes as one change. Resolves once the deletions would survive a crash. */
  async change(applied: Validated<KubeObject>, deleted: Validated<ObjectRef> = []): Promise<void> {
    const both =
      applied instanceof Promise || deleted instanceof Promise
        ? Promise.all([applied, deleted])
        : ([applied, deleted] as const);
    await Promise.all(await this.changes.make(both, (input) => this.#change(...input)));
  }

  /** Declares that desired state is complete, so that pods and devices outside it are orphans. */
  async removeOrphans(): Promise<void> {
    await Promise.all(await this.changes.make(new Set<string>(), (kept) => this.#complete(kept)));
  }

  async replaceAll(objects: Validated<KubeObject>, keep?: Keep): Promise<void> {
    await Promise.all(await this.changes.make(objects, (all) => this.#replaceAll(all, keep)));
  }

  /** Until desired state is complete, the pods that are here keep what a missing object gave them. */
  doubtAbsences(): Promise<void> {
    return this.changes.make(undefined, () => this.desired.doubtAbsences(this.reconciler.uids));
  }

  statusOf(uid: string): PodStatus | undefined {
    const state = this.reconciler.stateOf(uid);
    return (
      state && podStatusOf(state, this.root.place.path, this.desired, this.#hasRecursiveReadOnly)
    );
  }

  status(): Status {
    return {
      pods: this.reconciler.uids.flatMap((uid) => this.statusOf(uid) ?? []),
      devices: this.reconciler.devices().map(deviceStatusOf),
    };
  }

  /** Returns the function that ends the subscription. */
  subscribe(listener: (event: VolumeEvent) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  emit(facts: ReconcilerEvent): void {
    if (this.#listeners.size === 0 && !this.#logger) return;
    const event = { time: new Date().toISOString(), ...facts };
    // Later, so that a listener that throws, or changes desired state, meets no work half done.
    queueMicrotask(() => {
      const { type, message, ...fields } = facts;
      const level =
        type === 'Warning' ? 'warn' : ROUTINE_EVENTS.has(facts.reason) ? 'debug' : 'info';
      this.#logger?.[level](fields, message);
      for (const listener of this.#listeners) listener(event);
    });
  }

  checkOpen(): void {
    if (this.#closing) throw closedError();
  }

  /** Stops work and lets go of the root. It unmounts nothing. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#closed.abort(closedError());
    this.#drift.close();
    this.#devices.close();
    this.pods.failAll(closedError());
    const grace = new AbortController();
    const overdue = sleep(CLOSE_GRACE_MS, undefined, { signal: grace.signal }).catch(
      () => undefined,
    );
    await Promise.race([Promise.all([this.reconciler.close(), this.#claims.idle()]), overdue]);
    grace.abort();
    this.root.close();
    this.root.place.namespace.release();
  }

  async #recover(): Promise<void> {
    const { shortage } = this.root.place.namespace.index;
    if (shortage) {
      const message = `mounts are followed as on an older kernel: ${messageOf(shortage)}`;
      this.emit({ type: 'Warning', reason: 'FailedWatch', message });
    }
    const found = await this.#devices.recover();
    const pods = await findPods(this.root.place, {
      deviceAt: (volume) => found.deviceAt(volume),
      onDamagedRecord: ({ message }) =>
        this.emit({ type: 'Warning', reason: 'DamagedRecord', message }),
    });
    await this.changes.make(pods, () => this.#takeOver(pods, found.staged));
  }

  *#takeOver(pods: readonly FoundPod[], staged: readonly DeviceRef[]): Sliced {
    this.reconciler.recover([], staged);
    for (const pod of pods) {
      this.#claims.recover([pod]);
      this.reconciler.recover([pod], []);
      yield;
    }
  }

  /** These three give the deletions to wait for, or throw having changed nothing. */
  *#change(applied: readonly KubeObject[], deleted: readonly ObjectRef[]): Sliced<Promise<void>[]> {
    const unclaimed = yield* mapSliced(deleted, (ref) =>
      ref.kind === 'Pod' && !this.desired.objects.has(objectKey(ref))
        ? this.pods.uidsOf(ref)
        : undefined,
    );
    const deletions = yield* this.desired.change(applied, yield* mapSliced(deleted, objectKey));
    return deletions.concat(yield* this.#removeUnwanted(unclaimed.flat()));
  }

  *#replaceAll(objects: readonly KubeObject[], keep: Keep | undefined): Sliced<Promise<void>[]> {
    const isKept = keptBy(keep, this.pods, (uid) => this.statusOf(uid));
    const givenKeys = new Set<string>();
    const givenUids = new Set<string>();
    for (const object of objects) {
      givenKeys.add(objectKey(refOf(object)));
      if (object.kind === 'Pod') givenUids.add(object.metadata.uid);
      yield;
    }
    // `keep` is the caller's code and may throw, so it runs before anything changes.
    const kept = new Set(
      yield* mapSliced(this.reconciler.uids, (uid) =>
        !givenUids.has(uid) && isKept(uid) ? uid : undefined,
      ),
    );
    const removedKeys = yield* mapSliced(this.desired.objects, ([key, each]) =>
      givenKeys.has(key) || (each.kind === 'Pod' && kept.has(each.metadata.uid)) ? undefined : key,
    );
    const deletions = yield* this.desired.change(objects, removedKeys);
    return deletions.concat(yield* this.#complete(kept));
  }

  *#complete(kept: ReadonlySet<string>): Sliced<Promise<void>[]> {
    const deletions = yield* this.#removeUnwanted(
      this.reconciler.uids.filter((uid) => !kept.has(uid)),
    );
    yield* this.desired.refresh(this.#claims.markComplete());
    yield* this.desired.doubtAbsences([]);
    this.reconciler.markComplete();
    return deletions;
  }

  #removeUnwanted(uids: readonly string[]): Sliced<Promise<void>[]> {
    return mapSliced(uids, (uid) =>
      this.desired.podWithUid(uid) ? undefined : this.reconciler.remove(uid),
    );
  }

  #onEvent(event: ReconcilerEvent): void {
    this.emit(event);
    const uid = event.reason === 'PodRemoved' ? event.pod?.uid : undefined;
    if (uid === undefined) return;
    this.#announcedReady.delete(uid);
    this.pods.onRemoved(uid);
    this.#tellClaims(() => this.#claims.onPodRemoved(uid, this.desired.podWithUid(uid)));
  }

  /** Later, since the reconciler is in the middle of a step. */
  #tellClaims(tell: () => string[]): void {
    queueMicrotask(() => {
      const told = this.changes.make(undefined, () => this.desired.refresh(tell()));
      told.catch((error: unknown) => {
        if (!this.#closing) throw error;
      });
    });
  }

  #onChange(pod?: PodRef): void {
    if (pod && !this.#announcedReady.has(pod.uid) && this.reconciler.phaseOf(pod.uid) === 'ready') {
      this.#announcedReady.add(pod.uid);
      this.emit({
        type: 'Normal',
        reason: 'PodReady',
        message: 'all of its volumes are ready',
        pod,
      });
    }
    if (pod && this.#claims.isLeavingVolume(pod.uid)) {
      this.#tellClaims(() => {
        const volumes = this.reconciler.stateOf(pod.uid)?.volumes ?? [];
        const present = volumes.flatMap(({ location }) => location ?? []);
        return this.#claims.onVolumesChanged(pod.uid, present);
      });
    }
    this.pods.onChange(pod);
  }
}
