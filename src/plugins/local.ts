import { constants } from 'node:fs';
import { ignoring } from '../mount/errors.js';
import { isWithin } from '../mount/paths.js';
import { Place } from '../mount/place.js';
import { realPath, stat } from '../mount/steps.js';
import type { LocalSource } from '../spec/objects.js';
import { setUpDeviceVolume } from '../volume/bind-device.js';
import { ensureBind } from '../volume/ensure-mount.js';
import { applyFsGroupUnlessShared } from '../volume/fs-group.js';
import type { VolumePlugin } from '../volume/plugin.js';
import { lookAtSource, type VolumeSite } from '../volume/volume-site.js';
import { findDirectory, LOCAL_PLUGIN } from './local-directory.js';

/** Whether the path is a block device or an image file. `findDirectory` explains all else. */
async function isDisk(site: VolumeSite, path: string): Promise<boolean> {
  const root = site.podDirectory.parent.parent;
  const found = await lookAtSource(site, Place.at(root.namespace, path), [realPath, stat()]).catch(
    ignoring('ENOENT', 'ENOTDIR'),
  );
  if (!found || isWithin(found[0], root.path)) return false;
  const type = found[1].mode & constants.S_IFMT;
  return type === constants.S_IFBLK || type === constants.S_IFREG;
}

export const local: VolumePlugin<LocalSource> = {
  name: LOCAL_PLUGIN,
  contents: 'kept',
  resolve: (source) => source.persistentVolume?.spec.local,
  identity: ({ path }) => path,

  async device({ path, fsType }, { site }) {
    const id = site.source.persistentVolume?.metadata.name;
    return id && (await isDisk(site, path)) ? { id, fsType, find: () => path } : undefined;
  },

  async setUp(spec, context) {
    const { site, path } = context;
    if (await isDisk(site, spec.path)) return setUpDeviceVolume(context);
    const wasBound = site.top.isMountPoint;
    await ensureBind(site, await findDirectory(site, spec.path));
    await applyFsGroupUnlessShared(site, wasBound);
    return { path };
  },
};
