#!/usr/bin/env node
import { createRequire } from 'node:module';
import type * as Check from './commands/check.js';
import { exitWith } from './exit.js';

/** `require` reads each module directly, while `import` waits for libuv's threads several times. */
async function loadCheck(): Promise<typeof Check> {
  if (!process.features.require_module) return import('./commands/check.js');
  return createRequire(import.meta.url)('./commands/check.js') as typeof Check;
}

async function dispatch(words: string[]): Promise<number> {
  const [name, ...rest] = words;
  const paths = rest.filter((word) => word !== '--json');
  // Scripts call `check` in loops, and loading commander would add half again to its time.
  if (name === 'check' && paths.length > 0 && !paths.some((word) => word.startsWith('-'))) {
    const { check } = await loadCheck();
    return check(paths, { json: paths.length < rest.length });
  }
  const { runProgram } = await import('./program.js');
  return runProgram(words);
}

await exitWith(dispatch(process.argv.slice(2)));
