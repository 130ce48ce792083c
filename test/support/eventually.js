import { setTimeout as sleep } from 'node:timers/promises';

/** Calls `check` until it returns something truthy, and resolves to that. A throw means not yet. */
export async function eventually(check, { timeoutMs = 20_000, intervalMs = 10 } = {}) {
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
