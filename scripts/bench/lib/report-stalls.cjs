// Preloaded into a daemon. Answers each message with its longest event-loop stall since the last.
const { openSync, readSync } = require('node:fs');
const { isMainThread } = require('node:worker_threads');

function watchLoop() {
  const schedule = openSync('/proc/thread-self/schedstat');
  const text = Buffer.alloc(64);
  // On a busy machine only the thread's CPU time says what the daemon itself did.
  const cpuMs = () => parseInt(text.latin1Slice(0, readSync(schedule, text, 0, 64, 0))) / 1e6;
  let last;
  let longest = { wallMs: 0, cpuMs: 0 };
  setInterval(() => {
    const now = { wallMs: performance.now(), cpuMs: cpuMs() };
    for (const clock in last) longest[clock] = Math.max(longest[clock], now[clock] - last[clock]);
    last = now;
  }, 2).unref();
  process.on('message', () => {
    process.send(longest);
    longest = { wallMs: 0, cpuMs: 0 };
  });
  process.channel.unref();
}

if (isMainThread) watchLoop();
