/** Whether `path` is `directory` or lies below it. Both must be resolved already. */
export function isWithin(path: string, directory: string): boolean {
  if (!path.startsWith(directory)) return false;
  return path.length === directory.length || directory === '/' || path[directory.length] === '/';
}

/** The part of `path` below `directory`, which it must be within. */
export function below(directory: string, path: string): string {
  return path.slice(directory === '/' ? 1 : directory.length + 1);
}

/** Unlike node:path it leaves ".." alone, which means something else after a symlink. */
export function join(directory: string, relative: string): string {
  if (relative === '') return directory;
  if (directory === '') return relative;
  return directory === '/' ? `/${relative}` : `${directory}/${relative}`;
}

/** Drops trailing slashes, which would make the kernel follow a symlink in the last place. */
export function split(path: string): { parent: string; name: string } {
  let end = path.length;
  while (end > 1 && path[end - 1] === '/') end--;
  const slash = path.lastIndexOf('/', end - 1);
  return {
    parent: slash === 0 ? '/' : path.slice(0, Math.max(slash, 0)),
    name: path.slice(slash + 1, end),
  };
}
