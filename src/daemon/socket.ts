import { closeHandle, descriptorOf } from '../mount/handle.js';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import { listen, type Handler, type Listener } from '../service/http.js';
import { SOCKET_NAME, socketPathThrough } from './protocol.js';

/** The caller holds the root's lock, so a socket that is already there is a dead daemon's. */
export async function listenInRoot(root: Place, handle: Handler): Promise<Listener> {
  const [, directory] = await root.run([
    steps.tolerating(steps.unlink(SOCKET_NAME), 'ENOENT'),
    steps.keep,
  ]);
  // It is born 0600: a chmod would come after the first moment at which anyone could connect.
  const umask = process.umask(0o177);
  const listening = listen({ path: socketPathThrough(descriptorOf(directory)) }, handle);
  process.umask(umask);
  const address = root.child(SOCKET_NAME).path;
  try {
    const listener = await listening;
    return {
      address,
      close() {
        // Closing unlinks the socket by its path, which needs the descriptor.
        listener.close();
        closeHandle(directory);
      },
    };
  } catch (cause) {
    closeHandle(directory);
    throw new Error(
      `the socket ${address} can't be made: ${(cause as NodeJS.ErrnoException).code}`,
      { cause },
    );
  }
}
