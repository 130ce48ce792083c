/** Three significant digits, but a large number in full. */
export const number = (value) =>
  value.toLocaleString(
    'en',
    value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );

export function duration(micros) {
  if (micros < 999.5) return `${number(micros)} µs`;
  return micros < 999_500 ? `${number(micros / 1e3)} ms` : `${number(micros / 1e6)} s`;
}

export const measuredOf = ({ measured, unit, verdict }) =>
  verdict === 'skipped' ? '' : `${number(measured)} ${unit}`.trim();

export function machineOf({ machine, without, isQuick }) {
  const { kernel, cpu, cores, node, disk } = machine;
  return [
    `Linux ${kernel}`,
    `${cores} × ${cpu}`,
    `Node ${node}`,
    `disk: ${disk}`,
    ...(without ? [`without ${without}`] : []),
    ...(isQuick ? ['quick run'] : []),
  ].join(', ');
}

/** Pads the cells of each column to one width. Those from `firstNumeric` on go to the right. */
export function align(rows, firstNumeric) {
  const widths = rows[0].map((_, i) => Math.max(...rows.map((row) => row[i].length)));
  const pad = (cell, i) => (i < firstNumeric ? cell.padEnd(widths[i]) : cell.padStart(widths[i]));
  return rows.map((row) => row.map(pad));
}

export function figureRows({ rows }) {
  const columns = Object.keys(Object.values(rows)[0]);
  const cells = ([name, row]) => [name, ...Object.values(row).map(number)];
  return [['', ...columns], ...Object.entries(rows).map(cells)];
}
