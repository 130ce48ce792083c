import type { StagedDevice } from '../block/request.js';
import { makeMountFile } from '../block/stage-raw.js';
import { hasCode } from '../mount/errors.js';
import { locate } from '../mount/steps.js';
import { VolumeError } from '../spec/volume-error.js';
import { ensureBind, ensureBindAt } from './ensure-mount.js';
import type { SetUpContext, SetUpResult } from './plugin.js';
import { bindWithFsGroup } from './shared-fs-group.js';
import type { VolumeSite } from './volume-site.js';

async function bindNode(site: VolumeSite, { source }: StagedDevice): Promise<void> {
  const { place: target, readOnly } = site;
  await makeMountFile(target, site.parentMode);
  const [top] = await target.parent.run([locate(target.name)]);
  const mountId = await ensureBindAt(site, { source, target, top, readOnly });
  site.top = { isMountPoint: true, mountId };
}

/** The batch that binds first checks that the staging place still holds the device. */
export async function bindDevice(site: VolumeSite, staged: StagedDevice): Promise<void> {
  try {
    await (site.isRaw ? bindNode(site, staged) : ensureBind(site, staged.source));
  } catch (error) {
    if (!hasCode(error, 'EXDEV', 'ENOENT') || error.path !== staged.source.path) throw error;
    const message = `${staged.source.path} no longer holds ${staged.device}, so it is not bound`;
    throw new VolumeError('DeviceNotStaged', message, { cause: error });
  }
}

/** The whole `setUp` of a plugin whose volume is its device. */
export async function setUpDeviceVolume(context: SetUpContext): Promise<SetUpResult> {
  const { site, path } = context;
  const bind = (): Promise<void> => context.bindDevice();
  await (site.isRaw ? bind() : bindWithFsGroup(site, bind));
  return { path };
}
