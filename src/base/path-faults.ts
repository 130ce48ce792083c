/** Why a user's text can't be a path, if it can't. */
const NAME_MAX = 255;
const PATH_MAX = 4096;

export function textFault(text: string): string | undefined {
  if (text === '') return 'must not be empty';
  if (text.includes('\0')) return 'must not contain a NUL character';
  // Every lone surrogate is written as U+FFFD, so two different names would meet on disk.
  return /\p{Surrogate}/u.test(text) ? 'must be valid Unicode' : undefined;
}

export function pathFault(path: string): string | undefined {
  if (Buffer.byteLength(path) > PATH_MAX) return `must be at most ${PATH_MAX} bytes long`;
  const parts = path.split('/');
  if (parts.includes('..')) return 'must not contain ".."';
  if (parts.some((part) => Buffer.byteLength(part) > NAME_MAX)) {
    return `must not contain a name longer than ${NAME_MAX} bytes`;
  }
  return textFault(path);
}

/** Why `path` can't name something inside a volume, if it can't. Also for an expanded subPathExpr. */
export function subPathFault(path: string): string | undefined {
  return path.startsWith('/') ? 'must be a relative path' : pathFault(path);
}
