/** How a command ends. */
import { codeOf } from './write.js';

export const EXIT = { done: 0, failed: 1, badInput: 2 } as const;

const BAD_INPUT = new Set<unknown>([
  'BadUsage',
  'InvalidManifest',
  'InvalidRoot',
  'ForeignRoot',
  'OwnedByFolder',
]);

/** Exits even if a call is still stuck in the kernel. */
export async function exitWith(outcome: Promise<number>): Promise<never> {
  try {
    process.exit(await outcome);
  } catch (error) {
    const { complain } = await import('./output.js');
    const isBug = error instanceof TypeError || error instanceof ReferenceError;
    complain(error instanceof Error ? (isBug && error.stack) || error.message : String(error));
    process.exit(BAD_INPUT.has(codeOf(error)) ? EXIT.badInput : EXIT.failed);
  }
}
