import { errno, type ErrorCode } from '../../base/errors.js';

declare const result: unique symbol;

/** One call of a native step: its name, the errors that it tolerates, and its arguments. */
export type Step<Result = unknown> = readonly [string, readonly number[] | null, ...unknown[]] & {
  readonly [result]?: Result;
};

export type Results<Steps extends readonly Step[]> = {
  -readonly [Index in keyof Steps]: Steps[Index] extends Step<infer Result> ? Result : never;
};

/** Names a step from a StepTable under native/. An undefined argument arrives as null. */
export function step<Result = null>(name: string, ...parameters: unknown[]): Step<Result> {
  return [name, null, ...parameters];
}

/** With one of these errors the step gives null, and the batch goes on. */
export function tolerating<Result>(
  [name, , ...parameters]: Step<Result>,
  ...codes: ErrorCode[]
): Step<Result | null> {
  return [name, codes.map((code) => errno[code]), ...parameters];
}
