/** What command definitions are made of. Nothing here loads a command's implementation. */
import { Command, InvalidArgumentError, Option } from 'commander';
import { MAX_DURATION_MS, formatDuration, parseDuration } from '../base/duration.js';
import { UsageError } from '../base/errors.js';

export interface RootOptions {
  root: string;
  mountNamespace?: string | undefined;
}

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

export const textOption = (flags: string, description: string): Option =>
  new Option(flags, description).argParser(nonEmpty);

export const detachAfterOption = (): Option =>
  new Option('--detach-after <duration>', 'when a busy mount is detached lazily, or "never"')
    .argParser((text) => (text === 'never' ? Infinity : duration(text)))
    .default(5000, '5s');

export const jsonOption = (): Option => new Option('--json', 'print JSON');

export const mountNamespaceOption = (): Option =>
  textOption(
    '--mount-namespace <path>',
    'resolve paths in this mount namespace, such as /proc/1/ns/mnt',
  );

export const rootOptions = (): Option[] => [
  textOption('--root <dir>', 'where the volumes are kept').default('/var/lib/mountwarden'),
  mountNamespaceOption(),
];

const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'];
const LOG_FORMATS = ['json', 'text'];

/** For a command that keeps running. They give `LogOptions` and `metricsAddress`. */
export const serviceOptions = (): Option[] => [
  new Option(
    '--metrics-address <host:port>',
    'serve /metrics, /healthz and /readyz, and nothing else, over TCP',
  ),
  new Option('--log-level <level>', 'the least that is logged (default: info)').choices(LOG_LEVELS),
  new Option('--log-format <format>', 'default: text on a terminal, otherwise json').choices(
    LOG_FORMATS,
  ),
];

export class CliCommand extends Command {
  override createCommand(name?: string): CliCommand {
    return new CliCommand(name);
  }

  examples(...lines: string[]): this {
    return this.addHelpText('after', ['\nExamples:', ...lines].join('\n  '));
  }

  /** Adds options that `--some-flag` or MOUNTWARDEN_SOME_FLAG can give. The flag wins. */
  settings(...options: Option[]): this {
    for (const option of options) {
      const variable = `MOUNTWARDEN_${option.name().toUpperCase().replaceAll('-', '_')}`;
      this.addOption(option.env(variable));
      if (!option.isBoolean()) continue;
      // To commander any value means yes, "false" too.
      this.on(`optionEnv:${option.name()}`, () => {
        const value = process.env[variable] ?? '';
        const isOn = /^(1|true|yes|on)$/i.test(value);
        if (!isOn && !/^(0|false|no|off|)$/i.test(value)) {
          throw new UsageError(`${variable} must be true or false`);
        }
        this.setOptionValueWithSource(option.attributeName(), isOn, 'env');
      });
    }
    return this;
  }

  /** Loads the implementation once chosen. It takes the arguments and options, and gives the status. */
  runs(load: () => Promise<(...given: never[]) => Promise<number>>): this {
    return this.action(async () => {
      const given: unknown[] = [...(this.processedArgs as unknown[]), this.optsWithGlobals()];
      process.exitCode = await (await load())(...(given as never[]));
    });
  }
}
