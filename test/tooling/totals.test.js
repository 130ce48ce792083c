import t from 'tap';
import { totals } from '../../scripts/lib/totals.js';

t.test('the closing line of a test run', async (t) => {
  for (const [summary, status, line, ok] of [
    ['# { total: 3, pass: 3 }', 0, '3 passed, 0 failed', true],
    ['# { total: 6, pass: 3, fail: 2, skip: 1 }', 1, '3 passed, 2 failed, 1 skipped', false],
    ['# { total: 3, pass: 3 }', null, '3 passed, 1 failed', false],
    ['', 0, '0 passed, 1 failed', false],
  ]) {
    t.strictSame(totals(summary, status), { line, ok }, line);
  }
});
