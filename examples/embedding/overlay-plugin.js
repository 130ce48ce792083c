// A volume kind of one's own: a writable view of a directory, whose changes go to an emptyDir.
//
//   csi: { driver: example.com/overlay, volumeAttributes: { lower: /srv/image, changes: scratch } }
import { mkdir } from 'node:fs/promises';
import { VolumeError } from 'mountwarden/volumes';

/** In the options of an overlay, a comma ends one and a colon separates layers. */
const escape = (path) => path.replaceAll(/[\\,:]/g, '\\$&');

/** @type {import('mountwarden/volumes').VolumePlugin<{ lower: string, changes: string }>} */
export const overlayPlugin = {
  name: 'example.com/overlay',
  // The directory is only a mount point. Files found under the mount would go to quarantine.
  contents: 'kept',

  resolve(source, pod) {
    const { lower, changes } = source.csi?.volumeAttributes ?? {};
    const emptyDir = pod.spec.volumes.find(({ name }) => name === changes)?.emptyDir;
    if (lower?.startsWith('/') && changes && emptyDir) return { lower, changes };
    const message = 'lower must be an absolute path, and changes an emptyDir of the same pod';
    throw new VolumeError('InvalidOverlay', message, { permanent: true });
  },

  dependsOn: ({ changes }) => [changes],

  // It runs again after a restart, and after someone else unmounts the volume.
  async setUp({ lower, changes }, { path, dependencies, mounter, signal, readOnly }) {
    if (await mounter.isMountPoint(path, { signal })) return { path };
    const [upper, work] = ['upper', 'work'].map((name) => `${dependencies[changes]}/${name}`);
    await Promise.all([upper, work].map((directory) => mkdir(directory, { recursive: true })));
    const layers = { lowerdir: lower, upperdir: upper, workdir: work };
    const options = Object.entries(layers).map(([key, value]) => `${key}=${escape(value)}`);
    if (readOnly) options.push('ro');
    await mounter.mount({ type: 'overlay', target: path, options, signal });
    return { path };
  },

  // No tearDown: the manager unmounts the overlay, and only then removes the emptyDir.
};
