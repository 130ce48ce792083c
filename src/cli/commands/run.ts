import { resolve } from 'node:path';
import { convergeOnce } from '../../daemon/once.js';
import { Engine } from '../../manager/engine.js';
import { createLogger, type LogOptions } from '../../service/logger.js';
import { stopSignal } from '../../service/signals.js';
import type { RootOptions } from '../define.js';
import { formatDuration } from '../duration.js';
import { EXIT, UsageError } from '../exit.js';
import { complain, print, printJson, printable } from '../output.js';
import { printDevices, printVolumes, waitsOf } from '../status-view.js';

export interface RunOptions extends RootOptions, LogOptions {
  manifests?: string | undefined;
  once?: boolean | undefined;
  json?: boolean | undefined;
  timeout: number;
  detachAfter: number;
  hostPropagation: 'auto' | 'require' | 'ignore';
  allowNonRoot?: boolean | undefined;
  concurrency?: number | undefined;
  metricsAddress?: string | undefined;
}

async function readInput(path: string) {
  const { readManifests } = await import('../../spec/manifest-files.js');
  const { objects, skipped } = await readManifests(path);
  for (const note of skipped) complain(printable(note));
  return { path: path === '-' ? path : resolve(path), objects };
}

async function runOnce(options: RunOptions): Promise<number> {
  // Before the root is touched, so that bad input changes nothing.
  const manifests =
    options.manifests === undefined ? undefined : await readInput(options.manifests);
  const logger = await createLogger({ ...options, logLevel: options.logLevel ?? 'warn' });
  const signal = stopSignal(logger);
  const { root, mountNamespace, allowNonRoot, concurrency, detachAfter: detachAfterMs } = options;
  const engine = await Engine.open({
    root,
    mountNamespace,
    allowNonRoot,
    concurrency,
    detachAfterMs,
    logger,
  });
  const { end, status } = await convergeOnce(engine, manifests, {
    timeoutMs: options.timeout,
    signal,
  }).finally(() => engine.close());

  if (options.json) printJson(status);
  else {
    if (status.pods.length > 0) printVolumes(status.pods);
    else print('No pods.');
    printDevices(status.devices);
  }
  if (end !== 'done') {
    const headline = {
      blocked: "some volumes can't be set up from these objects",
      timeout: `timed out after ${formatDuration(options.timeout)}`,
      stopped: 'stopped before the work was done',
    }[end];
    complain([`${headline}:`, ...waitsOf(status).map(printable)].join('\n'));
  }
  if (!status.isComplete) {
    complain(['no orphan was removed:', ...status.problems.map(printable)].join('\n'));
  }
  return end === 'done' && status.isComplete ? EXIT.done : EXIT.failed;
}

export async function run(options: RunOptions): Promise<number> {
  if (!options.once) throw new UsageError('run needs --once');
  return runOnce(options);
}
