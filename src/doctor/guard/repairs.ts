/** Which of guard's repairs start, and when. */
import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../service/logger.js';
import type { Examiner } from '../examiner.js';
import type { Case } from '../finding.js';
import { repairCase, msUntilOldEnough, type Repair } from '../sweep.js';
import { Backoff, RateLimit } from './pacing.js';
import type { Reporter } from './reporter.js';
import { rescue } from './rescue.js';

export interface RepairOptions {
  minAgeMs: number;
  detachAfterMs: number;
  repairsPerMinute: number;
  logger: Logger;
  signal: AbortSignal;
  /** Limits it to one pod. */
  uid?: string | undefined;
}

/** A hung mount can hold up the whole node, so it doesn't queue behind plain orphans. */
const urgencyOf = ({ findings }: Case): number =>
  Number(findings.some(({ kind }) => kind === 'UnresponsiveMount'));

export class Repairs {
  /** How many wait on the rate limit alone. */
  deferred = 0;
  readonly #examiner: Examiner;
  readonly #options: RepairOptions;
  readonly #reporter: Reporter;
  readonly #onEnd: () => void;
  readonly #rate: RateLimit;
  readonly #backoff = new Backoff();
  readonly #running = new Map<string, Promise<void>>();

  constructor(examiner: Examiner, options: RepairOptions, reporter: Reporter, onEnd: () => void) {
    this.#examiner = examiner;
    this.#options = options;
    this.#reporter = reporter;
    this.#onEnd = onEnd;
    this.#rate = new RateLimit(options.repairsPerMinute);
  }

  /** Gives how long until the next is due. `leftAt` has when pods were seen to leave the cluster. */
  startDue(cases: readonly Case[], leftAt?: ReadonlyMap<string, number>): number {
    const options = { ...this.#options, isNamed: this.#options.uid !== undefined };
    const backoff = this.#backoff;
    backoff.keepOnly(new Set(cases.map(({ path }) => path)));
    for (const subject of cases) if (subject.pod?.state === 'stopping') this.startRescue(subject);
    const candidates = cases
      .filter(({ actions, path }) => actions.length > 0 && !this.#running.has(path))
      .sort(
        (a, b) => backoff.rankOf(a.path) - backoff.rankOf(b.path) || urgencyOf(b) - urgencyOf(a),
      );

    let dueInMs = Infinity;
    this.deferred = 0;
    for (const subject of candidates) {
      const { path, pod } = subject;
      const now = performance.now();
      // An old directory says nothing of when its pod went, and the kubelet gets its turn first.
      const leftMs = pod?.state === 'orphaned' ? leftAt?.get(pod.uid) : undefined;
      const graceMs = leftMs === undefined ? 0 : leftMs + options.minAgeMs - Date.now();
      const ownWaitMs = Math.max(
        msUntilOldEnough(subject, options),
        graceMs,
        backoff.waitMs(path, now),
      );
      const waitMs = ownWaitMs || this.#rate.waitMs(now);
      if (waitMs === 0) {
        this.#start(subject, () => repairCase(this.#examiner, subject, options));
        continue;
      }
      if (ownWaitMs === 0) this.deferred++;
      dueInMs = Math.min(dueInMs, waitMs);
    }
    return dueInMs;
  }

  /** Only for a deleted pod. It can't wait for the rate limit, though it counts against it. */
  startRescue(subject: Case): void {
    const { pod, path } = subject;
    if (!pod || !subject.rescue || this.#running.has(path)) return;
    this.#start(subject, () => rescue(this.#examiner, subject, pod.uid, this.#options.signal));
  }

  async ended(): Promise<void> {
    await Promise.all(this.#running.values());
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
        this.#running.delete(path);
        this.#onEnd();
      });
    this.#running.set(path, running);
  }
}
