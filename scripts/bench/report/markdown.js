// The tables of docs/benchmarks.md, from one run or from two side by side.
import { FLOOR, EXEC, KUBERNETES, MOBY, OURS } from '../lib/names.js';
import { align, duration, figureRows, machineOf, measuredOf } from './format.js';

const PEERS = [FLOOR, MOBY, KUBERNETES, EXEC];

const labelOf = (run) => (run.without ? 'Fallback' : 'Modern');

function table(rows, firstNumeric) {
  const [head, ...body] = align(rows, firstNumeric);
  const rule = head.map((cell, i) => (i < firstNumeric ? '-' : ':').padStart(cell.length, '-'));
  return [head, rule, ...body].map((row) => `| ${row.join(' | ')} |`).join('\n');
}

/** For each item that any run has: the first such item, and what each run has in its place. */
function lineUp(runs, list, keyOf) {
  const keys = new Set(runs.flatMap((run) => run[list].map(keyOf)));
  return [...keys].map((key) => {
    const each = runs.map((run) => run[list].find((item) => keyOf(item) === key));
    return { item: each.find(Boolean), each };
  });
}

function targetsTable(runs) {
  const cell = (target) => {
    if (!target || target.verdict === 'skipped') return 'skipped';
    return `${measuredOf(target)}, ${target.verdict === 'met' ? 'met' : '**missed**'}`;
  };
  const rows = lineUp(runs, 'targets', ({ work, target }) => `${work} ${target}`).map(
    ({ item, each }) => [item.work, item.target, ...each.map(cell)],
  );
  return table([['Work', 'Target', ...runs.map(labelOf)], ...rows], 2);
}

const timeCell = (times) => (times ? `${duration(times.median)} (${duration(times.p99)})` : '');

/** Work that has the mounters as peers gets a column for each, and the rest a row for each. */
function timeTables(runs) {
  const all = lineUp(runs, 'comparisons', ({ work, setting }) => `${work} ${setting}`);
  const hasPeers = ({ item }) => PEERS.some((peer) => peer in item.micros);
  const cells = (each, name) => each.map((comparison) => timeCell(comparison?.micros[name]));
  const wide = all.filter(hasPeers).map(({ item, each }) => {
    const peers = PEERS.map((peer) => timeCell(item.micros[peer]));
    return [item.work, item.setting, ...cells(each, OURS), ...peers];
  });
  const long = all
    .filter((line) => !hasPeers(line))
    .flatMap(({ item: { work, setting, micros }, each }) =>
      Object.keys(micros).map((name) => [work, setting, name, ...cells(each, name)]),
    );
  const ours = runs.map((run) => (run.without ? `${OURS}, fallback` : OURS));
  return [
    wide.length > 0 && table([['Work', 'Setting', ...ours, ...PEERS], ...wide], 2),
    long.length > 0 && table([['Work', 'Setting', 'Case', ...runs.map(labelOf)], ...long], 3),
  ].filter(Boolean);
}

function figureTables(runs) {
  return lineUp(runs, 'figures', ({ work }) => work).map(({ item, each }) => {
    const [[, ...columns]] = figureRows(item);
    const rows = each.flatMap((figures, i) =>
      (figures ? figureRows(figures).slice(1) : []).map((row) => [labelOf(runs[i]), ...row]),
    );
    return table([[item.work, 'Case', ...columns], ...rows], 2);
  });
}

export function markdownOf(runs) {
  return [
    runs.map((run) => `- ${labelOf(run)}: ${machineOf(run)}`).join('\n'),
    targetsTable(runs),
    'Times are medians, with p99 in brackets.',
    ...timeTables(runs),
    ...figureTables(runs),
    ...new Set(runs.flatMap(({ notes }) => notes)),
  ].join('\n\n');
}
