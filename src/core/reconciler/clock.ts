import type { Clock } from './ports.js';

export const systemClock: Clock = {
  // Setting the machine's time must not stretch or cut short a grace period.
  now: () => performance.timeOrigin + performance.now(),
  after(ms, action) {
    // A retry alone doesn't keep the process up. Whoever waits for its outcome does.
    const timer = setTimeout(action, Math.min(ms, 2 ** 31 - 1)).unref();
    return () => clearTimeout(timer);
  },
  random: Math.random,
};
