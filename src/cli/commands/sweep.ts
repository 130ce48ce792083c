import { removePlainOrphans } from '../../doctor/plain-orphans.js';
import { sweepCases } from '../../doctor/sweep.js';
import { contextOf, repairLines } from '../doctor-view.js';
import { EXIT } from '../exit.js';
import { print, printJson } from '../output.js';
import { withExaminer, type DoctorOptions } from './doctor.js';

export interface SweepCommandOptions extends DoctorOptions {
  apply?: boolean | undefined;
  minAge: number;
  detachAfter: number;
}

export const sweep = (pod: string | undefined, options: SweepCommandOptions): Promise<number> =>
  withExaminer(options, async (examiner) => {
    const apply = options.apply ?? false;
    const isNamed = pod !== undefined;
    const how = { apply, minAgeMs: options.minAge, detachAfterMs: options.detachAfter, isNamed };
    const tried = apply && !isNamed ? await removePlainOrphans(examiner, how) : [];
    const diagnosis = await examiner.examine({ pod });
    // One that was blocked is still there, and has its report already.
    const reported = new Set(tried.map((repair) => repair.pod?.uid ?? ''));
    diagnosis.cases = diagnosis.cases.filter((each) => !each.pod || !reported.has(each.pod.uid));
    diagnosis.newer = diagnosis.newer.filter((uid) => !reported.has(uid));
    diagnosis.podDirectories += tried.filter(({ outcome }) => outcome === 'repaired').length;
    const repairs = [...tried, ...(await sweepCases(examiner, diagnosis, how))];
    if (options.json) printJson({ applied: apply, ...contextOf(examiner, diagnosis), repairs });
    else print(repairLines(examiner, diagnosis, repairs).join('\n'));

    // Passing over a pod is routine, unless it is the one that was asked for.
    const hasFailed = repairs.some(
      ({ outcome, findings }) =>
        outcome === 'blocked' || (apply && isNamed && outcome === 'held' && findings.length > 0),
    );
    const isInDoubt = diagnosis.doubt !== undefined || diagnosis.newer.length > 0;
    return hasFailed || isInDoubt ? EXIT.failed : EXIT.done;
  });
