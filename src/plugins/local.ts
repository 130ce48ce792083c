import type { LocalSource } from '../spec/objects.js';
import { setUpDeviceVolume } from '../volume/bind-device.js';
import { ensureBind } from '../volume/ensure-mount.js';
import type { VolumePlugin } from '../volume/plugin.js';
import { bindWithFsGroup } from '../volume/shared-fs-group.js';
import { directoryAt, LOCAL_PLUGIN, lookAtPath } from './local-path.js';

export const local: VolumePlugin<LocalSource> = {
  name: LOCAL_PLUGIN,
  contents: 'kept',
  resolve: (source) => source.persistentVolume?.spec.local,
  identity: ({ path }) => path,

  async device({ path, fsType }, { site }) {
    const id = site.source.persistentVolume?.metadata.name;
    const { isDisk } = await lookAtPath(site, path);
    return id && isDisk ? { id, fsType, find: () => path } : undefined;
  },

  async setUp(spec, context) {
    const { site, path } = context;
    const found = await lookAtPath(site, spec.path);
    if (found.isDisk) return setUpDeviceVolume(context);
    const source = await directoryAt(site, spec.path, found);
    await bindWithFsGroup(site, () => ensureBind(site, source));
    return { path };
  },
};
