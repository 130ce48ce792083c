import type { LocalSource } from '../spec/objects.js';
import { ensureBind } from '../volume/ensure-mount.js';
import { applyFsGroup } from '../volume/fs-group.js';
import type { VolumePlugin } from '../volume/plugin.js';
import { findDirectory, LOCAL_PLUGIN } from './local-directory.js';

export const local: VolumePlugin<LocalSource> = {
  name: LOCAL_PLUGIN,
  contents: 'kept',
  resolve: (source) => source.persistentVolume?.spec.local,
  identity: ({ path }) => path,

  async setUp(spec, { site, path }) {
    await ensureBind(site, await findDirectory(site, spec.path));
    // Another pod's fsGroup may differ, and it would lose its files.
    if (!site.isSharedWithOtherPods) await applyFsGroup(site, { readOnly: false });
    return { path };
  },
};
