import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Examiner } from '../examiner.js';
import type { Case } from '../finding.js';
import { carryOut, type Repair } from '../sweep.js';

const POLL_MS = 10;
const SURVEY_MS = 1000;

/**
 * For a deleted pod that has a foreign mount in an emptyDir. The kubelet deletes the files behind
 * it within a second of the containers' end, so neither the pod's status nor a minimum age can be
 * waited for. This watches the pod's processes end, and unmounts at once. It is a race.
 */
export async function rescue(
  examiner: Examiner,
  subject: Case,
  uid: string,
  signal: AbortSignal,
): Promise<Repair> {
  for (;;) {
    const running = (await examiner.workloads()).byPod.get(uid) ?? [];
    if (running.length === 0) break;
    const surveyAt = performance.now() + SURVEY_MS;
    do await sleep(POLL_MS, undefined, { signal });
    while (performance.now() < surveyAt && running.some(({ pid }) => existsSync(`/proc/${pid}`)));
  }
  const actions = subject.rescue ?? [];
  return carryOut(examiner, { ...subject, actions }, { minAgeMs: 0, detachAfterMs: 0, signal });
}
