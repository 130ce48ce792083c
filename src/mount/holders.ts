import type { Namespace, WaitOptions } from './namespace.js';
import type { MountEntry } from './table/entry.js';

export type Hold =
  | 'open file'
  | 'working directory'
  | 'root directory'
  | 'executable'
  | 'mapped file'
  | 'open device'
  | 'mount namespace'
  | 'overlay'
  | 'loop device';

export interface Holder {
  /** 0 for an overlay or a loop device, which no process stands for. */
  pid: number;
  command: string;
  how: Hold;
  /** What is held, as the holder sees it. */
  path?: string;
  podUid?: string;
  containerId?: string;
}

export interface HolderReport {
  holders: Holder[];
  /** False if some processes could not be seen, so that there may be more. */
  complete: boolean;
}

type Device = { major: number; minor: number };
const unknown = (): Promise<HolderReport> => Promise.resolve({ holders: [], complete: false });

export const findHolders: (n: Namespace, path: string, o?: WaitOptions) => Promise<HolderReport> =
  unknown;
export const findHoldersOfMounts: (
  n: Namespace,
  mounts: readonly MountEntry[],
  o?: WaitOptions,
) => Promise<HolderReport> = unknown;
export const findHoldersOfDevice: (
  n: Namespace,
  device: Device,
  o?: WaitOptions,
) => Promise<HolderReport> = unknown;
export const findBindsOf: (
  n: Namespace,
  directory: Device & { root: string },
  ignore: (target: string) => boolean,
) => Promise<HolderReport> = unknown;

const MAX_NAMED = 3;

/** One short phrase for messages, such as "sleep (pid 12, open file)". */
export function describeHolders(holders: readonly Holder[]): string {
  const phrases = [
    ...new Set(
      holders.map(({ pid, command, how }) => `${command} (${pid ? `pid ${pid}, ` : ''}${how})`),
    ),
  ];
  const rest = phrases.length - MAX_NAMED;
  const named = phrases.slice(0, MAX_NAMED).join(', ');
  return rest > 0 ? `${named} and ${rest} more` : named || 'no process that can be seen';
}
