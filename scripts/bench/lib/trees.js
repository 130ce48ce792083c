import { mkdirSync } from 'node:fs';

/** As `fill` in peers/floor.c has it. */
export const FILES_PER_DIRECTORY = 1000;

export function plantFiles(floor, tree, count) {
  mkdirSync(tree, { recursive: true });
  const length = count / FILES_PER_DIRECTORY;
  const directories = Array.from({ length }, (_, i) => `${tree}/directory-${i}`);
  floor(['fill'], directories);
}
