import type { Place } from '../mount/place.js';
import type { DeviceOperations, DeviceRef } from '../reconciler/ports.js';
import { VolumeError } from '../spec/volume-error.js';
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
}

export interface DeviceSignals {
  /** A disk has appeared or changed. */
  onDiskChange(): void;
  onStagingLost(device: DeviceRef, message: string): void;
}

const refusal = (): VolumeError =>
  new VolumeError('UnsupportedVolume', 'block devices are not supported', { permanent: true });

/** The reconciler's device operations. */
export class Devices implements DeviceOperations<StageRequest, StagedDevice> {
  constructor(_workspace: Workspace, _signals: DeviceSignals) {}

  /** The devices that are staged, and which of them the volume at a place is a bind of. */
  recover(): Promise<{ staged: DeviceRef[]; deviceAt(volume: Place): DeviceRef | undefined }> {
    return Promise.resolve({ staged: [], deviceAt: () => undefined });
  }

  stage(): Promise<StagedDevice> {
    return Promise.reject(refusal());
  }

  unstage(): Promise<void> {
    return Promise.resolve();
  }

  /** `SetUpContext.bindDevice`. */
  bind(_site: VolumeSite, _staged: StagedDevice | undefined): Promise<void> {
    return Promise.reject(refusal());
  }

  close(): void {}
}
