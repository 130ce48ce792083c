#!/usr/bin/env node
import { exitWith } from './exit.js';

async function dispatch(words: string[]): Promise<number> {
  const [name, ...rest] = words;
  const paths = rest.filter((word) => word !== '--json');
  // Scripts call `check` in loops, and loading commander would add half again to its time.
  if (name === 'check' && paths.length > 0 && !paths.some((word) => word.startsWith('-'))) {
    const { check } = await import('./commands/check.js');
    return check(paths, { json: paths.length < rest.length });
  }
  const { runProgram } = await import('./program.js');
  return runProgram(words);
}

await exitWith(dispatch(process.argv.slice(2)));
