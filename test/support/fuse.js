import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { PLAIN, makeMountPoint } from './mounts.js';
import { cleanUp, run, startChild } from './processes.js';

/** Mounts a FUSE filesystem, and returns the descriptor on which its requests arrive. */
function mountFuse(path, source) {
  makeMountPoint(path);
  const fd = openSync('/dev/fuse', 'r+');
  const options = 'fd=3,rootmode=40000,user_id=0,group_id=0,allow_other';
  try {
    run('mount', [...PLAIN, '-t', 'fuse', '-o', options, source, path], {
      stdio: ['ignore', 'pipe', 'pipe', fd],
    });
  } catch (error) {
    closeSync(fd);
    throw error;
  }
  return fd;
}

/** HUNG: nobody reads the requests. `release()` makes it DEAD, which frees its callers. */
export function hungMount(t, path) {
  const fd = mountFuse(path, 'hung');
  return { path, release: cleanUp(t, () => closeSync(fd)) };
}

/** DEAD: the server is gone, and calls give ENOTCONN. */
export function deadMount(t, path) {
  const { release } = hungMount(t, path);
  release();
  return { path };
}

/** A working FUSE filesystem of empty directories, which can be made SILENT or DEAD. */
export async function fuseServer(t, path, { directories = ['a/deep', 'b'] } = {}) {
  const argv = [process.execPath, join(import.meta.dirname, 'fuse-server.js'), ...directories];
  const fd = mountFuse(path, 'served');
  const starting = startChild(t, argv, [fd, 'ipc']);
  closeSync(fd);
  const { child, stop } = await starting;

  let swallowed = 0;
  child.on('message', (message) => (swallowed = message.swallowed));

  async function tell(order, after) {
    child.send({ order, after });
    let reply;
    do [reply] = await once(child, 'message');
    while (reply.done !== order);
  }

  return {
    path,
    pid: child.pid,
    silence: ({ after = 0 } = {}) => tell('silence', after),
    resume: () => tell('resume'),
    swallowed: () => swallowed,
    die: stop,
  };
}
