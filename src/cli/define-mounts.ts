import type { Command } from 'commander';
import type { QueryOptions } from './commands/check.js';
import {
  duration,
  examples,
  jsonOption,
  mountNamespaceOption,
  nonEmpty,
  type Definition,
} from './define.js';

const query = (program: Command, name: string): Command =>
  program
    .command(name)
    .addOption(jsonOption())
    .addOption(mountNamespaceOption())
    .option('--timeout <duration>', 'give up on a hung filesystem (default: 10s)', duration);

export const defineMountCommands: Definition = (program, finish) => {
  query(program, 'check')
    .description('say whether each path is a mount point')
    .argument('<paths...>')
    .addHelpText('after', examples('mountwarden check /mnt/data >/dev/null && echo mounted'))
    .action(async (paths: string[], options: QueryOptions) => {
      finish(await (await import('./commands/check.js')).check(paths, options));
    });

  query(program, 'mounts')
    .description('list the mounts, or those at and below a path')
    .argument('[path]', '', nonEmpty)
    .addHelpText(
      'after',
      examples('mountwarden mounts /var/lib/kubelet', 'mountwarden mounts --json'),
    )
    .action(async (path: string | undefined, options: QueryOptions) => {
      finish(await (await import('./commands/mounts.js')).mounts(path, options));
    });

  query(program, 'holders')
    .description('list what keeps a path, or a mount below it, in use')
    .argument('<path>', '', nonEmpty)
    .addHelpText('after', examples('mountwarden holders /mnt/data'))
    .action(async (path: string, options: QueryOptions) => {
      finish(await (await import('./commands/mounts.js')).holders(path, options));
    });
};
