import { setTimeout as sleep } from 'node:timers/promises';

/** Only a failing test waits this long. An emulated machine needs more. */
export const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 20_000);

/** Calls `check` until it returns something truthy, and resolves to that. A throw means not yet. */
export async function eventually(check, { timeoutMs = PATIENCE_MS, intervalMs = 10 } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    let cause;
    try {
      const result = await check();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) {
      throw new Error(`Still not true after ${timeoutMs} ms: ${check}`, { cause });
    }
    await sleep(intervalMs);
  }
}
