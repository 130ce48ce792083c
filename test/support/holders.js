// Processes that keep a path in use. They are Perl, which starts in a millisecond, can make raw
// system calls, and needs no more files once it runs, so it can live in an empty root.
import { startChild } from './processes.js';
import { scratch } from './scratch.js';

const SYSCALLS = {
  x64: { mmap: 9, pivotRoot: 155, umount2: 166 },
  arm64: { mmap: 222, pivotRoot: 41, umount2: 39 },
}[process.arch];

const NEW_NAMESPACE = ['unshare', '--mount', '--propagation=private'];

async function hold(t, steps, args, wrapper = []) {
  const checked = steps.map((step) => `(${step}) or die "$!\\n";`).join('');
  const script = `chdir "/"; ${checked} syswrite STDOUT, "ready"; <STDIN>`;
  const { child, stop } = await startChild(t, [...wrapper, 'perl', '-e', script, '--', ...args]);
  return { pid: child.pid, command: 'perl', release: stop };
}

/** Keeps a file, directory or device open. With `write`, a missing file is created. */
export function holdOpenFile(t, path, { write = false } = {}) {
  return hold(t, [`open F, "${write ? '>>' : '<'}", $ARGV[0]`], [path]);
}

export function holdCwd(t, directory) {
  return hold(t, ['chdir $ARGV[0]'], [directory]);
}

/** Has its root in `directory`, and its working directory outside. */
export function holdChroot(t, directory) {
  return hold(t, ['chroot $ARGV[0]'], [directory]);
}

/** Keeps a file mapped, with no descriptor open. */
export function holdMapping(t, file) {
  const mapShared = `syscall(${SYSCALLS.mmap}, 0, 4096, 1, 1, fileno(F), 0) != -1`;
  return hold(t, ['open F, "<", $ARGV[0]', mapShared, 'close F'], [file]);
}

/** Lives in a private copy of this mount namespace, which keeps every present mount alive. */
export async function holdNamespaceCopy(t) {
  const holder = await hold(t, [], [], NEW_NAMESPACE);
  return { ...holder, namespace: `/proc/${holder.pid}/ns/mnt` };
}

/** Like a container: its namespace has only an empty root, and `directory` bound at /data. */
export async function holdInContainer(t, directory) {
  const steps = [
    'system("mount", "-n", "-t", "tmpfs", "container", $ARGV[1]) == 0',
    'chdir $ARGV[1]',
    'mkdir "data"',
    'system("mount", "-n", "--rbind", $ARGV[0], "data") == 0',
    '$here = "."',
    `syscall(${SYSCALLS.pivotRoot}, $here, $here) == 0`,
    `syscall(${SYSCALLS.umount2}, $here, 2) == 0`,
  ];
  const holder = await hold(t, steps, [directory, scratch(t)], NEW_NAMESPACE);
  const { pid } = holder;
  return { ...holder, namespace: `/proc/${pid}/ns/mnt`, view: `/proc/${pid}/root/data` };
}
