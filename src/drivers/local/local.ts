import { ensureBind } from '../../core/volume/ensure-mount.js';
import { bindWithFsGroup } from '../../core/volume/shared-fs-group.js';
import { setUpDeviceVolume } from '../disk/bind-device.js';
import { diskStaging } from '../disk/disk-stager.js';
import type { VolumeKind } from '../kind.js';
import type { LocalSource } from '../kubernetes/objects.js';
import { directoryAt, LOCAL_PLUGIN, lookAtPath } from './local-path.js';

interface LocalSpec extends LocalSource {
  volumeName: string;
}

export const local: VolumeKind<LocalSpec> = {
  name: LOCAL_PLUGIN,
  contents: 'kept',
  resolve(source) {
    const { metadata, spec } = source.persistentVolume ?? {};
    if (!metadata || !spec?.local) return undefined;
    return { ...spec.local, volumeName: metadata.name };
  },
  identity: ({ path }) => path,
  hostPathOf: ({ path }) => path,

  staging: diskStaging(async ({ volumeName: id, path, fsType }, setup) => {
    const { isDisk } = await lookAtPath(setup, path);
    return isDisk ? { id, fsType, find: () => path } : undefined;
  }),

  async setUp({ path }, setup, staged) {
    const found = await lookAtPath(setup, path);
    if (found.isDisk) return setUpDeviceVolume(setup, staged);
    const source = await directoryAt(setup, path, found);
    await bindWithFsGroup(setup, () => ensureBind(setup, source));
    return { path: setup.place.path };
  },
};
