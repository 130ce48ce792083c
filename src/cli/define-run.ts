import { Option } from 'commander';
import type { PurgeOptions } from './commands/quarantine.js';
import type { RunOptions } from './commands/run.js';
import {
  addRootSettings,
  addServiceSettings,
  addSettings,
  duration,
  durationOption,
  examples,
  jsonOption,
  nonEmpty,
  positiveInteger,
  type Definition,
  type RootOptions,
} from './define.js';
import { parseDuration } from '../base/duration.js';

/** No timer is set for an age, so it has no upper limit. */
const age = (text: string): number => parseDuration(text) ?? duration(text);

export const defineRun: Definition = (program, finish) => {
  const command = program.command('run').description('manage the volumes under a root');
  addRootSettings(command);
  addSettings(
    command,
    new Option(
      '--manifests <path>',
      'a folder or a file to follow. With --once, also - for standard input',
    ).argParser(nonEmpty),
    new Option('--once', 'converge, print the volumes and exit'),
    durationOption('--timeout <duration>', 'how long --once waits', 120_000),
    new Option('--detach-after <duration>', 'when a busy mount is detached lazily, or "never"')
      .argParser((text) => (text === 'never' ? Infinity : duration(text)))
      .default(5000, '5s'),
    new Option(
      '--host-propagation <policy>',
      "what to do about a root whose mounts can't reach the host",
    )
      .choices(['auto', 'require', 'ignore'])
      .default('auto'),
    new Option('--allow-non-root', 'let any user who knows the path of a volume reach it'),
    new Option('--without-tokens', 'leave service account tokens out of projected volumes'),
    new Option('--concurrency <count>', 'operations at once (default: 32)').argParser(
      positiveInteger,
    ),
    new Option('--json', 'with --once, print JSON'),
  );
  addServiceSettings(command)
    .addHelpText(
      'after',
      examples(
        'mountwarden run --manifests /etc/mountwarden/manifests',
        'mountwarden run --root /srv/volumes --manifests pods.yaml --once',
        'mountwarden run --mount-namespace /proc/1/ns/mnt --metrics-address 127.0.0.1:9810',
      ),
    )
    .action(async (options: RunOptions) => {
      // Before the rest is loaded, which would grow it.
      (await import('../service/heap.js')).limitHeapGrowth();
      finish(await (await import('./commands/run.js')).run(options));
    });
};

export const defineQuarantine: Definition = (program, finish) => {
  const quarantine = program
    .command('quarantine')
    .description('see or delete the files that teardown would not delete')
    .addHelpText(
      'after',
      examples('mountwarden quarantine list', 'mountwarden quarantine purge --older-than 7d'),
    );
  addRootSettings(quarantine).configureHelp({ showGlobalOptions: true });

  const list = quarantine.command('list').description('list them, oldest first');
  list.addOption(jsonOption()).action(async () => {
    const options = list.optsWithGlobals<RootOptions & { json?: boolean }>();
    finish(await (await import('./commands/quarantine.js')).list(options));
  });

  const purge = quarantine.command('purge').description('delete them for good');
  purge
    .argument('[ids...]', 'the entries to delete (default: all)')
    .option('--older-than <duration>', 'only entries of at least this age', age)
    .action(async (ids: string[]) => {
      const options = purge.optsWithGlobals<PurgeOptions>();
      finish(await (await import('./commands/quarantine.js')).purge(ids, options));
    });
};
