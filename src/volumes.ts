/** Whole pod volumes, in your own process. */
export { VolumeManager } from './manager/volume-manager.js';
export { VolumeError } from './spec/volume-error.js';

export type { ContainerStatus } from './manager/container-mounts.js';
export type { VolumeEvent } from './manager/events.js';
export type { Keep } from './manager/keep.js';
export type { VolumeManagerOptions } from './manager/options.js';
export type { DeviceStatus, PodStatus, Status, VolumeStatus } from './manager/status.js';
export type { TokenProvider } from './plugins/index.js';
export type { Lookup, VolumeSource } from './plugins/kind.js';
export type { SetUpContext, TearDownContext, VolumePlugin } from './manager/plugin.js';
