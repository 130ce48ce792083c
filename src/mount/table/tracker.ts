import type { Pollable } from '../listen.js';
import type { MountEntry, MountEvent } from './entry.js';
import type { MountTable } from './mount-table.js';

export type Publish = (events: MountEvent[]) => void;

/** A way of keeping a MountTable in step with the kernel. */
export interface Tracker {
  /** A descriptor that signals when `current` has work to do. */
  readonly changeSource: Pollable;
  /** The table as it was at the last look, if there has been one. */
  readonly lastSeen: MountTable | undefined;
  /** The table, with every attach and detach from before the call. */
  current(): MountTable | Promise<MountTable>;
  currentSync(): MountTable;
  /** The same, trusting nothing cached. Renames and remounts raise no event. */
  reload(): MountTable | Promise<MountTable>;
  /** These entries of the current table as they are now, less any that have gone. */
  reread(entries: readonly MountEntry[]): MountEntry[];
  close(): void;
}
