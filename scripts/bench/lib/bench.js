// What a file under work/ runs in. Importing it moves the program to a private mount namespace.
import '../../../test/support/isolate.cjs';
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { comparisonText, figuresText, targetsText } from '../report/text.js';
import { mapValues, summarize } from './sampling.js';

const RELATIONS = {
  atLeast: (value, bound) => value >= bound,
  atMost: (value, bound) => value <= bound,
  over: (value, bound) => value > bound,
  under: (value, bound) => value < bound,
};

class Bench {
  results = { comparisons: [], figures: [], targets: [], notes: [] };
  #releases = [];

  constructor(isQuick) {
    this.isQuick = isQuick;
    /** For `interleave`. */
    this.pace = isQuick ? { rounds: 4, turnMs: 10 } : { rounds: 12, turnMs: 20 };
  }

  /** Prints and keeps the samples of each contender, and gives their medians. */
  compare(work, setting, samples) {
    const comparison = { work, setting, micros: mapValues(samples, summarize) };
    this.results.comparisons.push(comparison);
    console.log(comparisonText(comparison));
    return mapValues(comparison.micros, ({ median }) => median);
  }

  /** Prints and keeps single readings: `{ row: { column: number } }`. */
  record(work, rows) {
    this.results.figures.push({ work, rows });
    console.log(figuresText({ work, rows }));
  }

  /** `limit` is such as `{ atMost: 1.5 }`. A ratio to an absent peer is NaN, and counts as skipped. */
  target(work, target, measured, { unit = '×', ...limit }) {
    const [[relation, bound]] = Object.entries(limit);
    const isMet = RELATIONS[relation](measured, bound);
    const verdict = Number.isNaN(measured) ? 'skipped' : isMet ? 'met' : 'missed';
    this.results.targets.push({ work, target, measured, unit, verdict });
  }

  note(text) {
    this.results.notes.push(text);
  }

  /** With this, the helpers of test/support take a bench where they expect a test. */
  teardown(release) {
    this.#releases.push(release);
  }

  /** Runs `action`, and then releases what it has set up. */
  async scoped(action) {
    const kept = this.#releases.length;
    try {
      return await action();
    } finally {
      while (this.#releases.length > kept) await this.#releases.pop()();
    }
  }
}

export async function benchmark(work) {
  const { values } = parseArgs({
    options: { quick: { type: 'boolean', default: false }, results: { type: 'string' } },
  });
  // Exiting runs the clean-up of test/support, which a signal's default action would skip.
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));
  const bench = new Bench(values.quick);
  await bench.scoped(() => work(bench));
  if (values.results) writeFileSync(values.results, JSON.stringify(bench.results));
  else console.log(targetsText(bench.results));
}
