import { duration, jsonOption, mountNamespaceOption, nonEmpty, type CliCommand } from './define.js';

const query = (program: CliCommand, name: string): CliCommand =>
  program
    .command(name)
    .addOption(jsonOption())
    .addOption(mountNamespaceOption())
    .option('--timeout <duration>', 'give up on a hung filesystem (default: 10s)', duration);

export function defineMountCommands(program: CliCommand): void {
  query(program, 'check')
    .description('say whether each path is a mount point')
    .argument('<paths...>')
    .examples('mountwarden check /mnt/data >/dev/null && echo mounted')
    .runs(async () => (await import('./commands/check.js')).check);

  query(program, 'mounts')
    .description('list the mounts, or those at and below a path')
    .argument('[path]', '', nonEmpty)
    .examples('mountwarden mounts /var/lib/kubelet', 'mountwarden mounts --json')
    .runs(async () => (await import('./commands/mounts.js')).mounts);

  query(program, 'holders')
    .description('list what keeps a path, or a mount below it, in use')
    .argument('<path>', '', nonEmpty)
    .examples('mountwarden holders /mnt/data')
    .runs(async () => (await import('./commands/mounts.js')).holders);
}
