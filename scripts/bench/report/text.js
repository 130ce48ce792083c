// Results for a terminal.
import { align, duration, figureRows, measuredOf, number } from './format.js';

function table(title, rows, firstNumeric = 1) {
  const lines = align(rows, firstNumeric).map((row) => `  ${row.join('   ')}`.trimEnd());
  return `${title}\n${lines.join('\n')}\n`;
}

/** The ratio is of each median to the first. */
export function comparisonText({ work, setting, micros }) {
  const [first] = Object.values(micros);
  const rows = Object.entries(micros).map(([name, { median, p99, samples }]) => [
    name,
    duration(median),
    duration(p99),
    `${number(median / first.median)} ×`,
    number(samples),
  ]);
  return table(`${work}: ${setting}`, [['', 'median', 'p99', 'ratio', 'samples'], ...rows]);
}

export const figuresText = (figures) => table(figures.work, figureRows(figures));

export function targetsText({ targets, notes }) {
  const rows = targets.map((each, i) => [
    each.work === targets[i - 1]?.work ? '' : each.work,
    each.target,
    measuredOf(each),
    each.verdict === 'missed' ? 'MISSED' : each.verdict,
  ]);
  const title = 'Targets (where one spans table sizes, its worst)';
  return [...(rows.length > 0 ? [table(title, rows, 2)] : []), ...notes].join('\n');
}
