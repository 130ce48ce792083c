import { watchArrivals } from '../block/arrivals.js';
import { locateByPath } from '../block/discovery.js';
import * as block from '../block/request.js';
import { Stager } from '../block/stager.js';
import { messageOf } from '../mount/errors.js';
import type { Place } from '../mount/place.js';
import type { DeviceOperations, DeviceRef, OperationContext } from '../reconciler/ports.js';
import { failure, VolumeError } from '../spec/volume-error.js';
import { annotationList } from '../volume/annotations.js';
import { bindDevice } from '../volume/bind-device.js';
import type { Device } from '../volume/plugin.js';
import type { VolumeSite } from '../volume/volume-site.js';
import type { Work } from './resolve.js';
import type { Workspace } from './workspace.js';

export interface StageRequest {
  device: Device;
  work: Work;
}

export interface StagedDevice {
  /** Where its filesystem is mounted. */
  path?: string | undefined;
  /** Such as /dev/nvme1n1. */
  devicePath?: string | undefined;
  staged: block.StagedDevice;
}

export interface DeviceSignals {
  /** A disk has appeared. */
  onDiskChange(): void;
  onStagingLost(device: DeviceRef, message: string): void;
}

const isDirectoryName = (id: unknown): boolean =>
  typeof id === 'string' && /^(?!\.\.?$)[^/\0]+$/.test(id) && Buffer.byteLength(id) <= 255;

function toRequest({ device, work }: StageRequest): block.DeviceRequest {
  const { source, pod, location, readOnly } = work;
  const persistent = source.persistentVolume?.spec;
  return {
    locate: device.locate ?? locateByPath(device.id, () => device.find()),
    isRaw: location.isRaw ?? false,
    fsType: device.fsType || (persistent ?? source).csi?.fsType || 'ext4',
    readOnly,
    mountOptions: persistent?.mountOptions ?? [],
    skipsZeroCheck: annotationList(source, pod, block.SKIP_ZERO_CHECK).includes(device.id),
    mkfsOptions: device.mkfsOptions,
  };
}

const watchOwner = ({ plugin, id }: DeviceRef): string => `device ${plugin}/${id}`;

/** The reconciler's device operations. */
export class Devices implements DeviceOperations<StageRequest, StagedDevice> {
  readonly #workspace: Workspace;
  readonly #signals: DeviceSignals;
  readonly #stager: Stager;
  #stopWatching: (() => void) | undefined;

  constructor(workspace: Workspace, signals: DeviceSignals) {
    this.#workspace = workspace;
    this.#signals = signals;
    this.#stager = new Stager(workspace.root, workspace.parentMode);
  }

  /** The devices that are staged, and which of them the volume at a place is a bind of. */
  async recover(): Promise<{
    staged: DeviceRef[];
    deviceAt(volume: Place): DeviceRef | undefined;
  }> {
    const { devices, users } = await this.#stager.recover(this.#workspace.plugins.withDevices);
    return { staged: devices, deviceAt: (volume) => users.get(volume.path) };
  }

  async stage(
    ref: DeviceRef,
    request: StageRequest,
    context: OperationContext & { readonly isRepair: boolean },
  ): Promise<StagedDevice> {
    if (!isDirectoryName(ref.id)) {
      const message = `the plugin ${ref.plugin} gave a device id that can't name a directory`;
      throw failure('InvalidPlugin', message);
    }
    // Even opening a disk can take as long as its controller likes.
    context.yieldSlot();
    if (request.device.locate) this.#watchArrivals(context);
    const { drift } = this.#workspace;
    const staged = await this.#stager.stage(ref, toRequest(request), context);
    const { source, mountId, device } = staged;
    await drift.watch(watchOwner(ref), [{ path: source.path, mountId }], this.#reporterFor(ref));
    return {
      staged,
      devicePath: device,
      path: request.work.location.isRaw ? undefined : source.path,
    };
  }

  async unstage(ref: DeviceRef, context: OperationContext): Promise<'unknown' | undefined> {
    // Nothing was ever staged under such an id, and its paths would lead elsewhere.
    if (!isDirectoryName(ref.id)) return 'unknown';
    context.yieldSlot();
    this.#workspace.drift.forget(watchOwner(ref));
    return (await this.#stager.unstage(ref, context)) ? undefined : 'unknown';
  }

  /** `SetUpContext.bindDevice`. */
  async bind(site: VolumeSite, device: StagedDevice | undefined): Promise<void> {
    if (!device) throw new VolumeError('DeviceNotStaged', "the plugin's `device` gave no device");
    await bindDevice(site, device.staged);
  }

  close(): void {
    this.#stopWatching?.();
  }

  /** Apart from `stage`, so that the callback, which lives long, holds on to nothing of that. */
  #reporterFor(ref: DeviceRef): (path: string) => void {
    return (path) => this.#signals.onStagingLost(ref, `something else unmounted ${path}`);
  }

  /** Waiting volumes also poll, so they are only slower without it. */
  #watchArrivals({ notify }: OperationContext): void {
    if (this.#stopWatching) return;
    const warn = (error: unknown): void => {
      const message = `new disks are noticed only by polling: ${messageOf(error)}`;
      notify({ type: 'Warning', reason: 'NoDeviceEvents', message });
    };
    try {
      this.#stopWatching = watchArrivals(() => this.#signals.onDiskChange(), warn);
    } catch (error) {
      this.#stopWatching = () => undefined;
      warn(error);
    }
  }
}
