/** mount(2)'s flags. */
export const MS = {
  RDONLY: 0x1,
  NOSUID: 0x2,
  NODEV: 0x4,
  NOEXEC: 0x8,
  SYNCHRONOUS: 0x10,
  REMOUNT: 0x20,
  MANDLOCK: 0x40,
  DIRSYNC: 0x80,
  NOSYMFOLLOW: 0x100,
  NOATIME: 0x400,
  NODIRATIME: 0x800,
  BIND: 0x1000,
  MOVE: 0x2000,
  REC: 0x4000,
  SILENT: 0x8000,
  UNBINDABLE: 0x20000,
  PRIVATE: 0x40000,
  SLAVE: 0x80000,
  SHARED: 0x100000,
  RELATIME: 0x200000,
  I_VERSION: 0x800000,
  STRICTATIME: 0x1000000,
  LAZYTIME: 0x2000000,
} as const;

export const ATIME_MODES = MS.NOATIME | MS.RELATIME | MS.STRICTATIME;

/** umount2's flags. */
export const MNT = { FORCE: 0x1, DETACH: 0x2 } as const;

const ATTRIBUTE_OF_FLAG = [
  [MS.RDONLY, 0x1],
  [MS.NOSUID, 0x2],
  [MS.NODEV, 0x4],
  [MS.NOEXEC, 0x8],
  [MS.NOATIME, 0x10],
  [MS.STRICTATIME, 0x20],
  [MS.NODIRATIME, 0x80],
  [MS.NOSYMFOLLOW, 0x200000],
] as const;
const ATIME_FIELD = 0x70;

/** The flags that belong to one mount rather than to its filesystem. */
export const PER_MOUNT = ATTRIBUTE_OF_FLAG.reduce(
  (all, [flag]) => all | flag,
  MS.RELATIME as number,
);

/** The same change as mount_setattr takes it, where the atime mode is a field and not bits. */
export function toAttributes(change: { set: number; clear: number }): [set: number, clear: number] {
  const convert = (flags: number): number =>
    ATTRIBUTE_OF_FLAG.reduce((all, [flag, attribute]) => (flags & flag ? all | attribute : all), 0);
  const atime = (change.set | change.clear) & ATIME_MODES ? ATIME_FIELD : 0;
  return [convert(change.set), convert(change.clear) | atime];
}
