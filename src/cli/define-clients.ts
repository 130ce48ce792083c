import { Option, type Command } from 'commander';
import type { ChangeOptions } from './commands/change.js';
import type { EventsOptions } from './commands/events.js';
import type { StatusOptions } from './commands/status.js';
import {
  addRootSettings,
  durationOption,
  examples,
  jsonOption,
  nonEmpty,
  type Definition,
} from './define.js';

const client = (program: Command, name: string): Command =>
  addRootSettings(program.command(name)).addOption(jsonOption());

const fileOption = (): Option =>
  new Option(
    '-f, --filename <path>',
    'a file, a folder, or - for standard input. May be repeated',
  ).argParser((path, earlier: string[] | undefined) => [...(earlier ?? []), nonEmpty(path)]);

const namespaceOption = (): Option =>
  new Option('-n, --namespace <name>', 'the namespace').argParser(nonEmpty);

const addWaiting = (command: Command, state: string): Command =>
  command
    .option('--no-wait', `do not wait until the pods are ${state}`)
    .addOption(durationOption('--timeout <duration>', 'how long to wait', 120_000));

export const defineClients: Definition = (program, finish) => {
  addWaiting(client(program, 'apply'), 'ready')
    .description('add or change objects in a running daemon')
    .addOption(fileOption().makeOptionMandatory())
    .addHelpText(
      'after',
      examples(
        'mountwarden apply -f pod.yaml',
        'kubectl get secret tls -o yaml | mountwarden apply -f -',
      ),
    )
    .action(async (options: ChangeOptions) => {
      finish(await (await import('./commands/change.js')).apply(options));
    });

  addWaiting(client(program, 'delete'), 'gone')
    .description('delete objects, and tear down the volumes of pods')
    .argument('[kind]', 'pod, secret, configmap, pv or pvc')
    .argument('[names...]')
    .addOption(fileOption())
    .addOption(namespaceOption())
    .addHelpText(
      'after',
      examples('mountwarden delete pod web -n shop', 'mountwarden delete -f pod.yaml'),
    )
    .action(async (kind: string | undefined, names: string[], options: ChangeOptions) => {
      finish(await (await import('./commands/change.js')).remove(kind, names, options));
    });

  client(program, 'status')
    .description('show the pods, or one of them, and why anything waits')
    .argument('[pod]', 'NAME, NAMESPACE/NAME or a uid', nonEmpty)
    .addOption(namespaceOption())
    .addOption(
      new Option('--args <runtime>', "print a container's mounts as arguments")
        .choices(['podman', 'docker'])
        .conflicts('json'),
    )
    .option('-c, --container <name>', 'with --args, which container')
    .addHelpText(
      'after',
      examples(
        'mountwarden status',
        'mountwarden status web --json',
        'mounts=$(mountwarden status web --args podman) && podman run $mounts nginx',
        'mounts=$(mountwarden status web --args docker) && eval "docker run $mounts nginx"',
      ),
    )
    .action(async (pod: string | undefined, options: StatusOptions) => {
      finish(await (await import('./commands/status.js')).status(pod, options));
    });

  client(program, 'events')
    .description("show the daemon's latest events")
    .option('-f, --follow', 'go on showing new ones')
    .addHelpText('after', examples('mountwarden events --follow'))
    .action(async (options: EventsOptions) => {
      finish(await (await import('./commands/events.js')).events(options));
    });
};
