import { bind, type BindRequest } from './bind.js';
import { mountOn, type FilesystemRequest } from './filesystem.js';
import { unmountStep, type UnmountResult } from './mount-steps.js';
import type { RunOptions } from './namespace.js';
import type { Place } from './place.js';

/**
 * The calls by which volumes change the mount table. The benchmark puts an exec-based mounter
 * here, to compare one manager with itself.
 */
export interface MountDriver {
  /** Mounts on a bare place, and gives the new mount's id. */
  mount(target: Place, request: FilesystemRequest): Promise<number>;
  bind(source: Place, target: Place, request: BindRequest, options?: RunOptions): Promise<number>;
  /** Unmounts `target` if the mount on top there is `mountId`. */
  unmount(
    target: Place,
    mountId: number,
    flags: number,
    options?: RunOptions,
  ): Promise<UnmountResult>;
}

export const syscallDriver: MountDriver = {
  mount: mountOn,
  bind,
  async unmount(target, mountId, flags, options) {
    const [result] = await target.parent.run([unmountStep(target.name, flags, mountId)], options);
    return result;
  },
};
