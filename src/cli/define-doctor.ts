import { InvalidArgumentError, Option, type Command } from 'commander';
import type { DoctorOptions } from './commands/doctor.js';
import type { GuardCommandOptions } from './commands/guard.js';
import type { SweepCommandOptions } from './commands/sweep.js';
import {
  addServiceSettings,
  addSettings,
  duration,
  durationOption,
  examples,
  jsonOption,
  mountNamespaceOption,
  nonEmpty,
  positiveInteger,
  type Definition,
} from './define.js';

function positiveDuration(text: string): number {
  const ms = duration(text);
  if (ms === 0) throw new InvalidArgumentError('It must be above 0.');
  return ms;
}

const text = (flags: string, description: string): Option =>
  new Option(flags, description).argParser(nonEmpty);

const timeout = (flags: string, description: string, defaultMs: number): Option =>
  durationOption(flags, description, defaultMs).argParser(positiveDuration);

const addExamination = (command: Command): Command =>
  addSettings(
    command.argument('[pod]', 'only this pod: NAME, NAMESPACE/NAME or a uid', nonEmpty),
    text('--kubelet-root <dir>', "default: the running kubelet's, or /var/lib/kubelet"),
    text('--pods <file>', '`kubectl get pods -A -o json`, or - for standard input').conflicts([
      'kubeconfig',
      'offline',
    ]),
    text('--kubeconfig <file>', "default: the pod's service account, or the kubelet's own"),
    text('--node <name>', "this node's name in the cluster (default: the kubelet's)"),
    new Option('--offline', 'ask no API server, and do without a pod list').conflicts('kubeconfig'),
    mountNamespaceOption(),
    timeout('--probe-timeout <duration>', 'when a mount counts as unresponsive', 2000),
    timeout('--api-timeout <duration>', 'for each request to the API server', 10_000),
  );

const addRepair = (command: Command): Command =>
  addSettings(
    addExamination(command)
      // These two are never taken from the environment, which `kubectl exec` inherits.
      .option('--apply', 'make the repairs')
      .option('--override-drivers', 'also unmount healthy CSI and staging mounts'),
    durationOption('--min-age <duration>', 'leave what has not been stuck for this long', 300_000),
    new Option('--detach-after <duration>', 'when a busy mount is detached lazily, or "never"')
      .argParser((given) => (given === 'never' ? Infinity : duration(given)))
      .default(5000, '5s'),
  );

export const defineDoctor: Definition = (program, finish) => {
  addExamination(program.command('doctor'))
    .description("explain what is stuck under a kubelet's root. It changes nothing")
    .addOption(jsonOption())
    .addHelpText(
      'after',
      examples(
        'mountwarden doctor',
        'mountwarden doctor shop/web-0',
        'kubectl get pods -A -o json | mountwarden doctor --pods -',
      ),
    )
    .action(async (pod: string | undefined, options: DoctorOptions) => {
      finish(await (await import('./commands/doctor.js')).doctor(pod, options));
    });

  addRepair(program.command('sweep'))
    .description('print the plan to clear it, and with --apply carry that out')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      examples('mountwarden sweep', 'mountwarden sweep --apply', 'mountwarden sweep web-0 --apply'),
    )
    .action(async (pod: string | undefined, options: SweepCommandOptions) => {
      finish(await (await import('./commands/sweep.js')).sweep(pod, options));
    });

  const guard = addRepair(program.command('guard')).description(
    'keep watch on a node: report, and with --apply repair',
  );
  addSettings(
    guard,
    timeout('--interval <duration>', 'how often to scan when nothing has happened', 30_000),
    new Option('--max-repairs <count>', 'the most repairs to start in a minute')
      .argParser(positiveInteger)
      .default(10),
  );
  addServiceSettings(guard)
    .option('--json', 'the same as --log-format json')
    .addHelpText('after', examples('mountwarden guard --apply --metrics-address :9810'))
    .action(async (pod: string | undefined, options: GuardCommandOptions) => {
      finish(await (await import('./commands/guard.js')).guard(pod, options));
    });
};
