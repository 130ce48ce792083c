// What this process uses while it works.
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { timed } from './sampling.js';

const RESET_PEAK_RSS = '5';

export const resetPeakRss = (pid = 'self') =>
  writeFileSync(`/proc/${pid}/clear_refs`, RESET_PEAK_RSS);

export function peakRssMiB(pid = 'self') {
  const [, kibibytes] = /^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'));
  return kibibytes / 1024;
}

/** The delays include the millisecond between the monitor's ticks. */
export async function usageDuring(action) {
  resetPeakRss();
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  // A stall counts only if the monitor ticks both before and after it.
  await sleep(5);
  const micros = await timed(action);
  await sleep(5);
  delay.disable();
  return {
    micros,
    rssMiB: peakRssMiB(),
    delayP99Ms: delay.percentile(99) / 1e6,
    delayMaxMs: delay.max / 1e6,
  };
}

/** Counts open descriptors every few milliseconds. The returned function stops, and gives the peak. */
export function watchDescriptors() {
  const count = () => readdirSync('/proc/self/fd').length;
  let peak = count();
  const timer = setInterval(() => (peak = Math.max(peak, count())), 2).unref();
  return () => {
    clearInterval(timer);
    return peak;
  };
}
