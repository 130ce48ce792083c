import { openUevents, readUevents } from '../mount/block-steps.js';
import { closeHandle } from '../mount/handle.js';
import { listenTo } from '../mount/listen.js';
import { MountNamespace } from '../mount/namespace.js';

// Changes don't count: our own loop devices and mkfs raise them, so retries would wake themselves.
function mayBeArrival(message: Buffer | null): boolean {
  const fields = message?.toString().split('\0');
  return !fields || (fields.includes('ACTION=add') && fields.includes('SUBSYSTEM=block'));
}

/** Calls `onArrival` when the kernel adds a disk or partition. Returns the function that stops it. */
export function watchArrivals(
  onArrival: () => void,
  onError: (error: unknown) => void,
): () => void {
  const [socket] = MountNamespace.own.runSync([openUevents]);
  const onReadable = (): void => {
    const [messages] = MountNamespace.own.runSync([readUevents(socket)]);
    if (messages.some(mayBeArrival)) onArrival();
  };
  const stop = listenTo({ handle: socket, priority: false }, onReadable, onError);
  return () => {
    stop();
    closeHandle(socket);
  };
}
