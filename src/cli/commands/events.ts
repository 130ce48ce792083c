import type { VolumeEvent } from '../../frontends/pods/events.js';
import { podLabel } from '../../service/pod-label.js';
import { Client } from '../client.js';
import type { RootOptions } from '../define.js';
import { EXIT } from '../exit.js';
import { complain, paint, print, printable, printJson, printTable, type Cell } from '../output.js';

interface EventsOptions extends RootOptions {
  follow?: boolean | undefined;
  json?: boolean | undefined;
}

const HEADINGS = ['TIME', 'TYPE', 'REASON', 'OBJECT', 'MESSAGE'];
/** With --follow, each row is printed before the widest is known. */
const WIDTHS = [20, 7, 23, 28, 0];

function cellsOf({ time, type, reason, pod, volume, device, message }: VolumeEvent): string[] {
  const object = pod ? [podLabel(pod), volume].filter(Boolean).join(':') : (device?.id ?? '-');
  return [time.replace(/\.\d+/, ''), type, reason, object, message];
}

const colourOf = (text: string) => (text === 'Warning' ? 'yellow' : undefined);

const lineOf = (cells: string[]): string =>
  cells
    .map((text, column) => paint(printable(text).padEnd(WIDTHS[column] ?? 0), colourOf(text)))
    .join('   ');

export async function events(options: EventsOptions): Promise<number> {
  const { follow = false, json } = options;
  const rows: Cell[][] = [];
  let isFirst = true;
  for await (const event of (await Client.connect(options)).events(follow)) {
    if (!json && !follow) {
      rows.push(cellsOf(event).map((text) => ({ text, colour: colourOf(text) })));
      continue;
    }
    if (!json && isFirst) print(lineOf(HEADINGS));
    isFirst = false;
    if (!(json ? printJson(event, 0) : print(lineOf(cellsOf(event))))) return EXIT.done;
  }
  if (follow) throw new Error('the daemon went away');
  if (rows.length > 0) printTable(HEADINGS, rows);
  else if (!json) complain('there are no events');
  return EXIT.done;
}
