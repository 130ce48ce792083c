import { addon, type Handle } from './native/addon.js';

export type { Handle };

/** Calls in flight keep the descriptor until they end. Closing twice is harmless. */
export const closeHandle = (handle: Handle): void => addon.closeHandle(handle);

/** The number, for passing to a child process. The handle must stay open meanwhile. */
export const descriptorOf = (handle: Handle): number => addon.descriptorOf(handle);

/** Whether MOUNTWARDEN_WITHOUT forces the fallback for a kernel feature. */
export const isWithheld = (feature: string): boolean => addon.isWithheld(feature);
