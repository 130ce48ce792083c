/** Whole pod volumes, in your own process. */
export { VolumeManager } from './manager/volume-manager.js';
export { VolumeError } from './spec/volume-error.js';

export type { ContainerStatus } from './manager/container-mounts.js';
export type { VolumeManagerOptions } from './manager/options.js';
export type {
  DeviceStatus,
  PodStatus,
  Status,
  VolumeEvent,
  VolumeStatus,
} from './manager/status.js';
export type { TokenProvider } from './plugins/index.js';
export type { SetUpContext, TearDownContext, VolumePlugin } from './volume/plugin.js';
