/** Who keeps something in use. */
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
  /** What is held, as the holder's mount namespace spells it. */
  path?: string;
  podUid?: string;
  containerId?: string;
  /** The file is on a detached mount, and the kernel doesn't say of which device. */
  unconfirmed?: true;
}
