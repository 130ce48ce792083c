import type { DeviceOperations, OperationContext, PodOperations } from '../reconciler/ports.js';
import type { StagedDevice, StageRequest } from './devices.js';
import type { Work } from './resolve.js';

export interface Operation {
  name: 'deviceOf' | 'setUp' | 'tearDown' | 'stage' | 'unstage';
  plugin: string;
  /** For `deviceOf` and `setUp`. */
  work?: Work;
  context?: OperationContext;
}

/** Runs around an operation, to time it or to refuse it. */
export type Interceptor = <Result>(
  operation: Operation,
  run: () => Promise<Result>,
) => Promise<Result>;

interface Operations {
  pods: PodOperations<Work, StageRequest, StagedDevice>;
  devices: DeviceOperations<StageRequest, StagedDevice>;
}

export function intercepted(operations: Operations, around: Interceptor | undefined): Operations {
  if (!around) return operations;
  const { pods, devices } = operations;
  return {
    pods: {
      recordPod: pods.recordPod.bind(pods),
      markDeleted: pods.markDeleted.bind(pods),
      removePod: pods.removePod.bind(pods),
      wipeSecrets: pods.wipeSecrets.bind(pods),
      deviceOf: (work, context) =>
        around({ name: 'deviceOf', plugin: work.plugin.name, work, context }, () =>
          pods.deviceOf(work, context),
        ),
      setUp: (work, context) =>
        around({ name: 'setUp', plugin: work.plugin.name, work, context }, () =>
          pods.setUp(work, context),
        ),
      tearDown: (uid, volume, context) =>
        around({ name: 'tearDown', plugin: volume.plugin }, () =>
          pods.tearDown(uid, volume, context),
        ),
    },
    devices: {
      stage: (device, request, context) =>
        around({ name: 'stage', plugin: device.plugin }, () =>
          devices.stage(device, request, context),
        ),
      unstage: (device, context) =>
        around({ name: 'unstage', plugin: device.plugin }, () => devices.unstage(device, context)),
    },
  };
}
