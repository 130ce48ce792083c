import { UsageError } from '../../base/errors.js';
import { Guard } from '../../doctor/guard/guard.js';
import { parseTcpAddress, serveProbes } from '../../service/health.js';
import { createLogger, type LogOptions } from '../../service/logger.js';
import { stopSignal } from '../../service/signals.js';
import { EXIT } from '../exit.js';
import { withExaminer } from './doctor.js';
import type { SweepCommandOptions } from './sweep.js';

interface GuardCommandOptions extends SweepCommandOptions, LogOptions {
  interval: number;
  maxRepairs: number;
  metricsAddress?: string | undefined;
}

export async function guard(pod: string | undefined, options: GuardCommandOptions) {
  if (options.pods === '-') throw new UsageError('guard rereads its pod list, so give it a file');
  const { metricsAddress, apply = false } = options;
  const address = metricsAddress === undefined ? undefined : parseTcpAddress(metricsAddress);
  const logger = await createLogger(options.json ? { ...options, logFormat: 'json' } : options);
  const signal = stopSignal(logger);

  return withExaminer(options, async (examiner) => {
    const { root, source } = examiner;
    const named = pod === undefined ? undefined : await examiner.examine({ pod });
    const running = new Guard(examiner, {
      apply,
      minAgeMs: options.minAge,
      detachAfterMs: options.detachAfter,
      intervalMs: options.interval,
      repairsPerMinute: options.maxRepairs,
      uid: named && (named.cases[0]?.pod?.uid ?? pod),
      logger,
      signal,
    });
    const listener = address && (await serveProbes(address, running));
    logger.info(
      { root: root.place.path, node: source?.node, apply, metricsAddress: listener?.address },
      `guarding ${root.place.path}${apply ? '' : '. It only reports, without --apply'}`,
    );
    await running.run().finally(() => listener?.close());
    return EXIT.done;
  });
}
