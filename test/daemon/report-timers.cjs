// Preloaded into a daemon: on SIGUSR2, prints how many of its timers are left, unreferenced too.
const { createHook } = require('node:async_hooks');
const { writeSync } = require('node:fs');

const timers = new Set();
let made = 0;
createHook({
  init(id, type) {
    if (type !== 'Timeout') return;
    timers.add(id);
    made++;
  },
  destroy: (id) => void timers.delete(id),
}).enable();
process.on('SIGUSR2', () => writeSync(1, `${timers.size} of ${made}\n`));
