import { randomBytes } from 'node:crypto';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';

export interface DraftFile {
  name: string;
  bytes: Buffer;
  isNew: boolean;
}

/** Syncs that overlap share a journal commit and a flush of the disk's cache. */
const WRITERS = 8;

export const unlinkIfThere = (name: string) => steps.tolerating(steps.unlink(name), 'ENOENT');

/** Files in several directories, which are all written in full before any is put in place. */
export class Draft {
  readonly #contents: ReadonlyMap<Place, readonly DraftFile[]>;
  readonly #suffix = `.${randomBytes(4).toString('hex')}.tmp`;

  constructor(contents: ReadonlyMap<Place, readonly DraftFile[]>) {
    this.#contents = contents;
  }

  /** Even if it fails, nothing is still being written when it ends. */
  async write(): Promise<void> {
    const write = ({ name, bytes }: DraftFile) =>
      steps.writeFile(name + this.#suffix, bytes, { mode: 0o600, durable: true });
    const writes = [...this.#contents].flatMap(([directory, files]) =>
      Array.from({ length: Math.min(WRITERS, files.length) }, (_, writer) =>
        directory.run(files.filter((_file, index) => index % WRITERS === writer).map(write)),
      ),
    );
    await Promise.allSettled(writes);
    await Promise.all(writes);
  }

  /** New names go first. One may need space, as a replacement does not, but can be taken back. */
  async commit(): Promise<void> {
    const renaming = (ofNew: boolean, ...afterwards: steps.Step[]): steps.Step[] =>
      [...this.#contents].flatMap(([directory, files]) => [
        ...directory.route(),
        ...files
          .filter(({ isNew }) => isNew === ofNew)
          .map(({ name }) => steps.rename(name + this.#suffix, name)),
        ...afterwards,
      ]);
    const [first] = this.#contents.keys();
    await first?.namespace.run([...renaming(true), ...renaming(false, steps.sync())]);
  }

  async discard(): Promise<void> {
    for (const [directory, files] of this.#contents) {
      const names = files.flatMap(({ name, isNew }) =>
        isNew ? [name + this.#suffix, name] : [name + this.#suffix],
      );
      await directory.run([...names.map(unlinkIfThere), steps.sync()]).catch(() => undefined);
    }
  }
}
