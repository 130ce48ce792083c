import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import { hasCode, messageOf } from '../../base/errors.js';
import { MNT } from '../../mount/flags.js';
import { closeHandle, descriptorOf } from '../../mount/handle.js';
import { attach, cloneTree, unmountStep } from '../../mount/mount-steps.js';
import { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';
import { listen, type Handler } from '../../service/http.js';
import { PID_FILE, SPARE } from '../../store/root.js';
import { SOCKET_NAME, socketPathThrough } from './protocol.js';

const ifThere = <Result>(step: steps.Step<Result>) => steps.tolerating(step, 'ENOENT');

async function listenAt(directory: Place, name: string, handle: Handler): Promise<() => void> {
  const [pinned] = await directory.run([steps.keep]);
  // The umask makes it 0600 from the start. Before a chmod, anyone could connect.
  const umask = process.umask(0o177);
  const listening = listen({ path: socketPathThrough(descriptorOf(pinned), name) }, handle);
  process.umask(umask);
  const listener = await listening.catch((error: unknown) => {
    closeHandle(pinned);
    throw error;
  });
  return () => {
    // Closing unlinks the socket by its path, which needs the descriptor.
    listener.close();
    closeHandle(pinned);
  };
}

/**
 * A full disk has no inode for the socket, and it takes a request to delete a pod and free one. So
 * the socket is made in /dev/shm, and bind-mounted over a file that the root already has.
 */
async function listenWithoutSpace(root: Place, handle: Handler): Promise<() => void> {
  const memory = Place.at(root.namespace, '/dev/shm');
  const name = `mountwarden-${randomUUID()}`;
  const close = await listenAt(memory, name, handle);
  try {
    await root.run([PID_FILE, SPARE].map((file) => ifThere(steps.rename(file, SOCKET_NAME))));
    const target = root.child(SOCKET_NAME).route();
    await memory.child(name).run([cloneTree(false), steps.hold, ...target, attach]);
    await memory.run([steps.unlink(name)]);
    return close;
  } catch (error) {
    close();
    throw error;
  }
}

async function clearSocket(root: Place): Promise<void> {
  const [found] = await root.run([ifThere(steps.stat(SOCKET_NAME))]);
  if (!found) return;
  const type = found.mode & constants.S_IFMT;
  if (type === constants.S_IFSOCK && found.isMountPoint) {
    await root.run([unmountStep(SOCKET_NAME, MNT.DETACH, found.mountId)]);
    return clearSocket(root);
  }
  // A regular file is the mount point that `listenWithoutSpace` took, and is kept for next time.
  const isBorrowed = type === constants.S_IFREG;
  await root.run([isBorrowed ? steps.rename(SOCKET_NAME, SPARE) : steps.unlink(SOCKET_NAME)]);
}

/** The caller holds the root's lock, so a socket that is already there is a dead daemon's. */
export async function listenInRoot(
  root: Place,
  handle: Handler,
): Promise<{ address: string; close(): Promise<void> }> {
  await clearSocket(root);
  const address = root.child(SOCKET_NAME).path;
  try {
    const close = await listenAt(root, SOCKET_NAME, handle).catch((error: unknown) => {
      if (!hasCode(error, 'ENOSPC', 'EDQUOT')) throw error;
      return listenWithoutSpace(root, handle);
    });
    return {
      address,
      async close() {
        close();
        // The next start clears whatever this can't.
        await clearSocket(root).catch(() => undefined);
      },
    };
  } catch (cause) {
    throw new Error(`the socket ${address} can't be made: ${messageOf(cause)}`, { cause });
  }
}
