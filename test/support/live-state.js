import { lstatSync } from 'node:fs';
import { snapshot } from './canary.js';
import { mountsUnder } from './mounts.js';

/** All that a running pod could see change at these paths: its files, their inodes, and its mounts. */
export function liveState(paths) {
  const state = {};
  for (const path of paths) {
    for (const [name, described] of Object.entries(snapshot(path))) {
      const file = name === '.' ? path : `${path}/${name}`;
      // ext4 gives a freed inode's number to the next file, and its birth time tells them apart.
      const { dev, ino, birthtimeNs } = lstatSync(file, { bigint: true });
      state[file] = `${described} inode ${dev}:${ino}:${birthtimeNs}`;
    }
    state[`mounts at ${path}`] = mountsUnder(path)
      .map(({ id, root, options, superOptions }) => [id, root, options, superOptions].join(' '))
      .join('; ');
  }
  return state;
}
