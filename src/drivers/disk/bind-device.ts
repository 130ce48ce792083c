import { hasCode } from '../../base/errors.js';
import { VolumeError } from '../../base/volume-error.js';
import { makeMountFile } from '../../block/stage-raw.js';
import type { Ready } from '../../core/driver.js';
import type { Staged } from '../../core/reconciler/ports.js';
import { ensureBind, ensureBindAt } from '../../core/volume/ensure-mount.js';
import type { VolumeSetup } from '../../core/volume/setup.js';
import { bindWithFsGroup } from '../../core/volume/shared-fs-group.js';
import { locate } from '../../mount/steps.js';

async function bindNode(setup: VolumeSetup, { source }: Staged): Promise<void> {
  const { place: target, wanted } = setup;
  await makeMountFile(target, setup.parentMode);
  const [top] = await target.parent.run([locate(target.name)]);
  const mountId = await ensureBindAt(setup, { source, target, top, readOnly: wanted.readOnly });
  setup.top = { isMountPoint: true, mountId, own: 'bind' };
}

/** The bind fails unless the device is still mounted where it was staged. */
export async function bindDevice(setup: VolumeSetup, staged: Staged | undefined): Promise<void> {
  if (!staged) throw new VolumeError('DeviceNotStaged', "the plugin's `device` gave no device");
  try {
    await (setup.isRaw ? bindNode(setup, staged) : ensureBind(setup, staged.source));
  } catch (error) {
    if (!hasCode(error, 'EXDEV', 'ENOENT') || error.path !== staged.source.path) throw error;
    const message = `${staged.source.path} no longer holds ${staged.devicePath}, so it is not bound`;
    throw new VolumeError('DeviceNotStaged', message, { cause: error });
  }
}

/** The whole `setUp` of a driver whose volume is its device. */
export async function setUpDeviceVolume(
  setup: VolumeSetup,
  staged: Staged | undefined,
): Promise<Ready> {
  const bind = (): Promise<void> => bindDevice(setup, staged);
  await (setup.isRaw ? bind() : bindWithFsGroup(setup, bind));
  return { path: setup.place.path };
}
