/** The closing line of a test run, from tap's own count of assertions and its exit status. */
export function totals(summary, status) {
  const count = (name) => Number(new RegExp(`${name}: (\\d+)`).exec(summary)?.[1] ?? 0);
  // A runner that died, or never reached its summary, must not read as a clean run.
  const failed = Math.max(count('fail'), status === 0 && summary ? 0 : 1);
  const skipped = count('skip') + count('todo');
  const line = `${count('pass')} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ''}`;
  return { line, ok: failed === 0 };
}
