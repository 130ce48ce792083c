// A volume kind of one's own: a writable view of a directory, whose changes go to an emptyDir.
//
//   csi:
//     driver: example.com/overlay
//     volumeAttributes: { lower: /srv/image, upper: changes, work: overlay-work }
//
// An overlay needs two empty directories on one mount. Two disk emptyDirs are that in any mount
// namespace, and unlike directories inside one, they are nothing that a pod can swap for a symlink.
import { VolumeError } from 'mountwarden/volumes';

/** In the options of an overlay, a comma ends one and a colon separates layers. */
const escape = (path) => path.replaceAll(/[\\,:]/g, '\\$&');

/** @type {import('mountwarden/volumes').VolumePlugin<{ lower: string, upper: string, work: string }>} */
export const overlayPlugin = {
  name: 'example.com/overlay',
  // The directory is only a mount point. Files found under the mount would go to quarantine.
  contents: 'kept',

  resolve(source, pod) {
    const { lower, upper, work } = source.csi?.volumeAttributes ?? {};
    const isOnDisk = (wanted) =>
      pod.spec.volumes.some(({ name, emptyDir }) => name === wanted && emptyDir?.medium === '');
    if (lower?.startsWith('/') && upper !== work && [upper, work].every(isOnDisk)) {
      return { lower, upper, work };
    }
    const message =
      'lower must be an absolute path, and upper and work two disk emptyDirs of the pod';
    throw new VolumeError('InvalidOverlay', message, { permanent: true });
  },

  dependsOn: ({ upper, work }) => [upper, work],

  // It runs again after a restart, and after someone else unmounts the volume.
  async setUp({ lower, upper, work }, { path, dependencies, mounter, signal, readOnly }) {
    if (await mounter.isMountPoint(path, { signal })) return { path };
    const layers = { lowerdir: lower, upperdir: dependencies[upper], workdir: dependencies[work] };
    const options = Object.entries(layers).map(([key, value]) => `${key}=${escape(value)}`);
    if (readOnly) options.push('ro');
    await mounter.mount({ type: 'overlay', target: path, options, signal });
    return { path };
  },

  // No tearDown: the manager unmounts the overlay, and only then removes the emptyDirs.
};
