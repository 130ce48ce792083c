/** sweep as a daemon. Pod and mount events prompt a scan, and so does a timer: a hang raises none. */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../mount/errors.js';
import { isWithin } from '../../mount/paths.js';
import type { Probes } from '../../service/health.js';
import type { Logger } from '../../service/logger.js';
import { addProcessMetrics, Metrics } from '../../service/metrics.js';
import type { Diagnosis, Examiner } from '../examiner.js';
import type { Case } from '../finding.js';
import { ApiSource } from '../pods/api-source.js';
import type { ListedPod } from '../pods/pod-list.js';
import { PodWatch } from '../pods/pod-watch.js';
import { repairCase, waitOf, type Repair } from '../sweep.js';
import { EventPoster } from './events.js';
import { Backoff, RateLimit } from './pacing.js';
import { Reporter } from './reporter.js';
import { rescue } from './rescue.js';

const SETTLE_MS = 30_000;
const MIN_PAUSE_MS = 200;
const STALL_MS = 300_000;

export interface GuardOptions {
  apply: boolean;
  minAgeMs: number;
  detachAfterMs: number;
  intervalMs: number;
  repairsPerMinute: number;
  logger: Logger;
  signal: AbortSignal;
  /** Limits it to one pod. */
  uid?: string | undefined;
}

export class Guard implements Probes {
  readonly metrics = new Metrics();
  readonly #examiner: Examiner;
  readonly #options: GuardOptions;
  readonly #reporter: Reporter;
  readonly #watch: PodWatch | undefined;
  readonly #rate: RateLimit;
  readonly #backoff = new Backoff();
  readonly #repairs = new Map<string, Promise<void>>();
  #latest: Diagnosis | undefined;
  #scannedAt = performance.now();
  #prompt = new AbortController();
  #deferred = 0;

  constructor(examiner: Examiner, options: GuardOptions) {
    const { source } = examiner;
    const { logger, minAgeMs } = options;
    this.#examiner = examiner;
    this.#options = options;
    this.#rate = new RateLimit(options.repairsPerMinute);
    const api = source instanceof ApiSource ? source : undefined;
    const events = api && new EventPoster(api, logger);
    this.#reporter = new Reporter(logger, this.metrics, events, Math.min(minAgeMs, SETTLE_MS));
    this.#watch =
      api && new PodWatch(api, { onEnding: (pod) => this.#onEnding(pod), onReset: this.#wake });
    addProcessMetrics(this.metrics);
    this.metrics.gauge(
      { name: 'mountwarden_guard_repairs_deferred', help: 'Repairs that wait on the rate limit.' },
      () => this.#deferred,
    );
  }

  /** An API server that is down is no reason to restart, so only a stalled scan counts. */
  whyUnhealthy(): string | undefined {
    const isStalled = performance.now() - this.#scannedAt > this.#options.intervalMs + STALL_MS;
    return isStalled ? 'no scan has finished for minutes' : undefined;
  }

  whyUnready(): string | undefined {
    return this.#latest ? this.#latest.doubt : 'the first scan has not finished';
  }

  /** Until the signal. */
  async run(): Promise<void> {
    const { signal, logger, intervalMs } = this.#options;
    const { root } = this.#examiner;
    const isOurs = (path: string): boolean =>
      isWithin(path, root.pods.path) || isWithin(path, root.plugins.path);
    const unsubscribe = root.namespace.index.subscribe({
      onEvents: (events) => events.some(({ entry }) => isOurs(entry.target)) && this.#wake(),
      onError: (error) => logger.warn(`mount events were lost: ${messageOf(error)}`),
    });
    signal.addEventListener('abort', this.#wake);
    const watching = this.#watch?.run(signal);
    const pause = (ms: number, until: AbortSignal) =>
      sleep(ms, undefined, { signal: until }).catch(() => undefined);
    // The first list prompts the first scan, unless it is slow to come.
    if (watching) await pause(Math.min(intervalMs, 5000), this.#prompt.signal);

    while (!signal.aborted) {
      this.#prompt = new AbortController();
      const startedAt = performance.now();
      const dueInMs = await this.#scan().catch((error: unknown) => {
        logger.error(`the scan failed: ${messageOf(error)}`);
        return Infinity;
      });
      // However busy the node, scanning takes at most half of the time.
      const restMs = Math.max(MIN_PAUSE_MS, performance.now() - startedAt);
      await Promise.all([
        pause(restMs, signal),
        pause(Math.min(intervalMs, dueInMs), this.#prompt.signal),
      ]);
    }
    unsubscribe();
    await Promise.all([watching, ...this.#repairs.values()]);
  }

  readonly #wake = (): void => this.#prompt.abort();

  /** Gives how long until something falls due. */
  async #scan(): Promise<number> {
    const watch = this.#watch;
    const list = watch && (() => Promise.resolve(watch.list));
    const startedMs = Date.now();
    const diagnosis = await this.#examiner.examine({ list });
    const { uid: only } = this.#options;
    if (only) diagnosis.cases = diagnosis.cases.filter(({ pod }) => pod?.uid === only);
    this.#latest = diagnosis;
    this.#scannedAt = performance.now();
    const settlesInMs = this.#reporter.diagnosed(diagnosis);
    for (const [uid, leftAt] of watch?.leftAt ?? []) {
      if (startedMs - leftAt > this.#options.minAgeMs) watch?.leftAt.delete(uid);
    }
    if (!this.#options.apply || diagnosis.doubt !== undefined) return settlesInMs;
    return Math.min(settlesInMs, this.#startRepairs(diagnosis.cases));
  }

  #startRepairs(cases: readonly Case[]): number {
    const options = { ...this.#options, isNamed: this.#options.uid !== undefined };
    this.#backoff.keepOnly(new Set(cases.map(({ path }) => path)));
    // A hung mount can hold up the whole node, so it doesn't queue behind plain orphans.
    const urgencyOf = ({ findings }: Case): number =>
      Number(findings.some(({ kind }) => kind === 'UnresponsiveMount'));
    const candidates = cases
      .filter(({ actions, path }) => actions.length > 0 && !this.#repairs.has(path))
      .sort(
        (a, b) =>
          this.#backoff.rankOf(a.path) - this.#backoff.rankOf(b.path) ||
          urgencyOf(b) - urgencyOf(a),
      );

    let dueInMs = Infinity;
    this.#deferred = 0;
    for (const subject of candidates) {
      const { path, pod } = subject;
      const now = performance.now();
      // An old directory says nothing of when its pod went, and the kubelet gets its turn first.
      const leftAt = pod?.state === 'orphaned' ? this.#watch?.leftAt.get(pod.uid) : undefined;
      const graceMs = leftAt === undefined ? 0 : leftAt + options.minAgeMs - Date.now();
      const ownWaitMs = Math.max(
        waitOf(subject, options),
        graceMs,
        this.#backoff.waitMs(path, now),
      );
      const waitMs = ownWaitMs || this.#rate.waitMs(now);
      if (waitMs > 0) {
        if (ownWaitMs === 0) this.#deferred++;
        dueInMs = Math.min(dueInMs, waitMs);
        continue;
      }
      this.#start(subject, () => repairCase(this.#examiner, subject, options));
    }
    return dueInMs;
  }

  #start({ path, pod, findings }: Case, repair: () => Promise<Repair>): void {
    const { logger, signal } = this.#options;
    this.#rate.record(performance.now());
    this.#reporter.repairing(pod, findings);
    const running = repair()
      .then((result) => this.#reporter.repaired(result))
      .catch((error: unknown) => {
        if (!signal.aborted) logger.error({ pod, path }, `the repair failed: ${messageOf(error)}`);
      })
      .finally(() => {
        this.#backoff.record(path, performance.now());
        this.#repairs.delete(path);
        this.#wake();
      });
    this.#repairs.set(path, running);
  }

  #onEnding({ uid, deletedMs }: ListedPod): void {
    const { apply, signal } = this.#options;
    const subject = this.#latest?.cases.find(({ pod }) => pod?.uid === uid);
    const isDeleted = deletedMs !== undefined || this.#watch?.leftAt.has(uid);
    // It can't wait for the rate limit, though it counts against it.
    if (apply && isDeleted && subject?.rescue && !this.#repairs.has(subject.path)) {
      this.#start(subject, () => rescue(this.#examiner, subject, uid, signal));
    }
    this.#wake();
  }
}
