export { plantCanary, snapshot } from './canary.js';
export { detachIfKilled, disk } from './disk.js';
export { eventually } from './eventually.js';
export { deadMount, fuseServer, hungMount } from './fuse.js';
export {
  holdChroot,
  holdCwd,
  holdInContainer,
  holdMapping,
  holdNamespaceCopy,
  holdOpenFile,
} from './holders.js';
export { bind, findmnt, isMounted, mountTmpfs, mountsUnder, umount } from './mounts.js';
export { isRealRoot, needsRoot } from './privileges.js';
export { cleanUp, run } from './processes.js';
export { scratch } from './scratch.js';
