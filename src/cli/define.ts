/** What command definitions are made of. Nothing here loads a command's implementation. */
import { InvalidArgumentError, Option, type Command } from 'commander';
import { MAX_DURATION_MS, formatDuration, parseDuration } from '../base/duration.js';
import { UsageError } from './exit.js';

/** Adds commands to the program. Each action passes its exit status to `finish`. */
export type Definition = (program: Command, finish: (status: number) => void) => void;

export interface RootOptions {
  root: string;
  mountNamespace?: string | undefined;
}

export const examples = (...lines: string[]): string =>
  `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;

export function duration(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError('Give a duration such as 500ms, 5s or 2m.');
  if (ms > MAX_DURATION_MS) throw new InvalidArgumentError('The longest duration is 24d.');
  return ms;
}

/** An unset shell variable must not turn into the working directory. */
export function nonEmpty(text: string): string {
  if (text === '') throw new InvalidArgumentError('It is empty.');
  return text;
}

export function positiveInteger(text: string): number {
  if (!/^[1-9]\d{0,5}$/.test(text)) throw new InvalidArgumentError('Give a whole number above 0.');
  return Number(text);
}

export const durationOption = (flags: string, description: string, defaultMs: number): Option =>
  new Option(flags, description).argParser(duration).default(defaultMs, formatDuration(defaultMs));

export const jsonOption = (): Option => new Option('--json', 'print JSON');

/** Adds options that `--some-flag` or MOUNTWARDEN_SOME_FLAG can give. The flag wins. */
export function addSettings(command: Command, ...options: Option[]): Command {
  for (const option of options) {
    const variable = `MOUNTWARDEN_${option.name().toUpperCase().replaceAll('-', '_')}`;
    command.addOption(option.env(variable));
    if (!option.isBoolean()) continue;
    // To commander any value means yes, "false" too.
    command.on(`optionEnv:${option.name()}`, () => {
      const value = process.env[variable] ?? '';
      const isOn = /^(1|true|yes|on)$/i.test(value);
      if (!isOn && !/^(0|false|no|off|)$/i.test(value)) {
        throw new UsageError(`${variable} must be true or false`);
      }
      command.setOptionValueWithSource(option.attributeName(), isOn, 'env');
    });
  }
  return command;
}

export const mountNamespaceOption = (): Option =>
  new Option(
    '--mount-namespace <path>',
    'resolve paths in this mount namespace, such as /proc/1/ns/mnt',
  ).argParser(nonEmpty);

export const addRootSettings = (command: Command): Command =>
  addSettings(
    command,
    new Option('--root <dir>', 'where the volumes are kept')
      .argParser(nonEmpty)
      .default('/var/lib/mountwarden'),
    mountNamespaceOption(),
  );

/** For a command that keeps running. They give `LogOptions` and `metricsAddress`. */
export const addServiceSettings = (command: Command): Command =>
  addSettings(
    command,
    new Option(
      '--metrics-address <host:port>',
      'serve /metrics, /healthz and /readyz, and nothing else, over TCP',
    ),
    new Option('--log-level <level>', 'the least that is logged (default: info)').choices([
      'debug',
      'info',
      'warn',
      'error',
      'silent',
    ]),
    new Option('--log-format <format>', 'default: text on a terminal, otherwise json').choices([
      'json',
      'text',
    ]),
  );
