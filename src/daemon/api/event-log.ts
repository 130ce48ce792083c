import type { Writable } from 'node:stream';
import type { VolumeEvent } from '../../frontends/pods/events.js';

const KEPT = 1000;

const lineOf = (event: VolumeEvent): string => `${JSON.stringify(event)}\n`;

/** The latest events. A reader is only a position among them, so a slow one costs no memory. */
export class EventLog {
  readonly #lines: string[] = [];
  readonly #readers = new Set<() => void>();
  #total = 0;

  add(event: VolumeEvent): void {
    this.#lines[this.#total++ % KEPT] = lineOf(event);
    for (const pump of this.#readers) pump();
  }

  /** Writes one event a line, as fast as `output` takes them. */
  stream(output: Writable, { follow, history }: { follow: boolean; history: boolean }): void {
    let next = history ? Math.max(0, this.#total - KEPT) : this.#total;
    const end = follow ? Infinity : this.#total;
    const pump = (): void => {
      while (next < Math.min(this.#total, end) && !output.writableNeedDrain) {
        const missed = this.#total - KEPT - next;
        output.write(missed > 0 ? droppedLine(missed) : this.#lines[next % KEPT]);
        next += Math.max(missed, 1);
      }
      if (next >= end && this.#readers.delete(pump)) output.end();
    };
    this.#readers.add(pump);
    output.on('drain', pump).once('close', () => this.#readers.delete(pump));
    pump();
  }
}

const droppedLine = (count: number): string =>
  lineOf({
    type: 'Warning',
    reason: 'EventsDropped',
    message: `${count} events were dropped, because this stream was read too slowly`,
    time: new Date().toISOString(),
  });
