import { LIMITS } from './limits.js';

export interface FilePosition {
  readonly file?: string | undefined;
  readonly line?: number | undefined;
}

export interface Problem extends FilePosition {
  /** Such as `Pod default/web`. */
  readonly object?: string | undefined;
  /** Such as `spec.volumes[0].secret.secretName`. */
  readonly field?: string | undefined;
  readonly cause: string;
}

/** Input was refused as a whole. It wraps no parser's error, since those quote their input. */
export class ManifestError extends Error {
  override readonly name = 'ManifestError';
  readonly code = 'InvalidManifest';
  readonly problems: readonly Problem[];

  constructor(problems: readonly Problem[]) {
    const reported = problems.slice(0, LIMITS.reportedProblems);
    const lines = reported.map(describeProblem);
    if (problems.length > reported.length) lines.push('and more problems');
    super(lines.join('\n'));
    this.problems = reported;
  }
}

export function describePosition({ file, line }: FilePosition): string {
  if (line === undefined) return file ?? '';
  return file === undefined ? `line ${line}` : `${file}:${line}`;
}

export function describeProblem(problem: Problem): string {
  return [describePosition(problem), problem.object, problem.field, problem.cause]
    .filter(Boolean)
    .join(': ');
}
