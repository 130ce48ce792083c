import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { startDaemon } from '../support/cli.js';
import { eventually, scratch } from '../support/index.js';
import { pod, secret, volumes } from '../support/manager.js';

t.test('an idle daemon has no timer but those of its two HTTP servers', async (t) => {
  const dir = scratch(t);
  writeFileSync(`${dir}/web.json`, JSON.stringify(pod('web', [volumes.secret('tls')])));
  const preload = fileURLToPath(new URL('report-timers.cjs', import.meta.url));
  const args = ['--manifests', `${dir}/web.json`, '--metrics-address', '127.0.0.1:0'];
  const env = { NODE_OPTIONS: `--require "${preload}"` };
  const daemon = await startDaemon(t, `${dir}/root`, args, { env });
  await daemon.apply(secret('tls', { key: 'k' }));
  await daemon.ready('web');
  await daemon.metrics();

  const isIdle = () => daemon.child.kill('SIGUSR2') && /^2 of/m.test(daemon.stdout);
  await eventually(isIdle, { intervalMs: 100 });
  t.match(daemon.stdout, /^2 of [1-9]/m, 'the others have all ended');
});
