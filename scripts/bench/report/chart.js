// The README's chart: median times on a log scale. They are dots, since on that scale a bar's
// length would mean nothing. The colours hold on white and on black, so there is no background.
import { FLOOR, KUBERNETES, OURS } from '../lib/names.js';
import { duration } from './format.js';

const PANELS = [
  // Debian's version of Kubernetes' check reads the table. Newer ones call moby/sys.
  ['Check a mount point', 'isMountPointSync', '10,000 mounts', KUBERNETES],
  ['Find the other mounts of a volume', 'mountRefs', '10,000 mounts'],
  ['List all mounts', 'listMounts', '10,000 mounts'],
  ['Mount a tmpfs and clean it up', 'mkdir, mount, cleanupMountPoint', '10,000 mounts'],
  ['Set up a pod with three volumes', 'Pod, apply to ready', 'root on tmpfs, 10,000 mounts'],
];
const CAPTION = 'Median time with 10,000 mounts in the table. Log scale: left is faster.';

const GREY = '#768390';
const BLUE = '#2f81f7';
const WIDTH = 640;
const PLOT = { left: 130, right: WIDTH - 60 };
const ROW_HEIGHT = 16;
const PANEL_GAP = 10;

const text = (x, y, content, attributes = '') =>
  `<text x="${x}" y="${y + 4}" ${attributes}>${content}</text>`;

const line = (x1, y1, x2, y2, opacity) =>
  `<path d="M${x1} ${y1}L${x2} ${y2}" stroke="${GREY}" stroke-opacity="${opacity}"/>`;

function row(name, micros, x, y) {
  const emphasis = name === OURS ? `fill="${BLUE}" font-weight="600"` : '';
  const paint = name === FLOOR ? `fill="none" stroke="${GREY}" stroke-width="1.5"` : emphasis;
  return [
    text(PLOT.left - 10, y, name, `text-anchor="end" ${emphasis}`),
    line(PLOT.left, y, Math.max(PLOT.left, x - 4), y, 0.45),
    `<circle cx="${x}" cy="${y}" r="4" ${paint}/>`,
    text(x + 9, y, duration(micros), emphasis),
  ];
}

function panelsOf({ comparisons }) {
  return PANELS.flatMap(([title, work, setting, leftOut]) => {
    const found = comparisons.find((each) => each.work === work && each.setting === setting);
    if (!found) return [];
    const rows = Object.entries(found.micros)
      .filter(([name]) => name !== leftOut)
      .map(([name, { median }]) => ({ name, median }));
    return { title, rows: rows.toSorted((a, b) => a.median - b.median) };
  });
}

export function chartOf(run) {
  const panels = panelsOf(run);
  if (panels.length === 0) throw new Error('A chart needs check, refs, list, cycle or pod');
  const powers = panels.flatMap(({ rows }) => rows.map(({ median }) => Math.log10(median)));
  const low = Math.floor(Math.min(...powers));
  const high = Math.floor(Math.max(...powers)) + 1;
  const xOf = (power) =>
    Math.round(PLOT.left + ((power - low) / (high - low)) * (PLOT.right - PLOT.left));
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => low + i);

  const shapes = [];
  let y = 12;
  for (const { title, rows } of panels) {
    shapes.push(text(4, y, title, 'font-size="13" font-weight="600"'));
    const bottom = y + rows.length * ROW_HEIGHT + 8;
    shapes.push(...ticks.map((power) => line(xOf(power), y + 10, xOf(power), bottom, 0.18)));
    for (const { name, median } of rows) {
      y += ROW_HEIGHT;
      shapes.push(...row(name, median, xOf(Math.log10(median)), y));
    }
    y += ROW_HEIGHT + PANEL_GAP;
  }
  const centred = 'text-anchor="middle"';
  shapes.push(...ticks.map((power) => text(xOf(power), y - 8, duration(10 ** power), centred)));
  shapes.push(text((PLOT.left + PLOT.right) / 2, y + 12, CAPTION, centred));

  const height = y + 24;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12" fill="${GREY}">`,
    `<title>${CAPTION}</title>`,
    ...shapes,
    '</svg>\n',
  ].join('\n');
}
