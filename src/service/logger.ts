import { isatty } from 'node:tty';
import { pino, stdTimeFunctions, type Logger } from 'pino';
import { openLogOutput } from './log-output.js';
import { printable, printableJson } from './printable.js';

export type { Logger };

export interface LogOptions {
  logLevel?: string | undefined;
  logFormat?: 'json' | 'text' | undefined;
}

function subjectOf({ pod, volume }: Record<string, unknown>): string {
  if (typeof pod !== 'object' || pod === null) return '';
  const { namespace, name, uid } = pod as Record<string, string>;
  return `${name ? [namespace, name].filter(Boolean).join('/') : uid}${typeof volume === 'string' ? ` ${volume}` : ''}: `;
}

async function textFormat(): Promise<(line: string) => string> {
  const { prettyFactory } = await import('pino-pretty');
  return prettyFactory({
    colorize: isatty(2) && !process.env['NO_COLOR'],
    hideObject: true,
    translateTime: 'SYS:HH:MM:ss.l',
    messageFormat(entry, messageKey) {
      const reason = typeof entry['reason'] === 'string' ? `${entry['reason']} ` : '';
      return printable(`${reason}${subjectOf(entry)}${String(entry[messageKey])}`);
    },
  });
}

export async function createLogger({ logLevel = 'info', logFormat }: LogOptions): Promise<Logger> {
  const isText = logFormat ? logFormat === 'text' : isatty(2);
  const format = isText ? await textFormat() : printableJson;
  const write = openLogOutput((count) => {
    logger.warn(
      { reason: 'LogDropped' },
      `${count} lines were dropped: the log was read too slowly`,
    );
  });
  const logger = pino(
    {
      level: logLevel,
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write: (line) => write(format(line)) },
  );
  return logger;
}
