import { isatty } from 'node:tty';
import { destination, pino, stdTimeFunctions, type Logger } from 'pino';
import { printable, printableJson } from './printable.js';

export type { Logger };

export interface LogOptions {
  logLevel?: string | undefined;
  logFormat?: 'json' | 'text' | undefined;
}

/** What is kept for a log that can't be written. Lines past it are dropped. */
const BACKLOG_BYTES = 1024 * 1024;

function subjectOf({ pod, volume }: Record<string, unknown>): string {
  if (typeof pod !== 'object' || pod === null) return '';
  const { namespace, name, uid } = pod as Record<string, string>;
  return `${name ? `${namespace}/${name}` : uid}${typeof volume === 'string' ? ` ${volume}` : ''}: `;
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

/** Logs to standard error. A full disk or a closed pipe there loses lines and stops nothing. */
export async function createLogger({ logLevel = 'info', logFormat }: LogOptions): Promise<Logger> {
  const isText = logFormat ? logFormat === 'text' : isatty(2);
  const format = isText ? await textFormat() : printableJson;
  const stream = destination({ dest: 2, sync: true, maxLength: BACKLOG_BYTES });
  stream.on('error', () => undefined);
  return pino(
    {
      level: logLevel,
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write: (line) => void stream.write(format(line)) },
  );
}
