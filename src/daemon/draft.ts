import { randomBytes } from 'node:crypto';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';

export interface DraftFile {
  name: string;
  bytes: Buffer;
  isNew: boolean;
}

export const unlinkIfThere = (name: string) => steps.tolerating(steps.unlink(name), 'ENOENT');

/** Files for one directory, which are all written in full before any is put in place. */
export class Draft {
  readonly #directory: Place;
  readonly #files: readonly DraftFile[];
  readonly #suffix = `.${randomBytes(4).toString('hex')}.tmp`;

  constructor(directory: Place, files: readonly DraftFile[]) {
    this.#directory = directory;
    this.#files = files;
  }

  async write(): Promise<void> {
    const options = { mode: 0o600, durable: true };
    await this.#directory.run(
      this.#files.map(({ name, bytes }) => steps.writeFile(name + this.#suffix, bytes, options)),
    );
  }

  /** A new name may need space, as a replacement does not. But it can be taken back. */
  async addNew(): Promise<void> {
    await this.#directory.run(this.#renames(true));
  }

  async commit(): Promise<void> {
    await this.#directory.run([...this.#renames(false), steps.sync()]);
  }

  async discard(): Promise<void> {
    const names = this.#files.flatMap(({ name, isNew }) =>
      isNew ? [name + this.#suffix, name] : [name + this.#suffix],
    );
    await this.#directory.run([...names.map(unlinkIfThere), steps.sync()]).catch(() => undefined);
  }

  #renames(ofNew: boolean) {
    return this.#files
      .filter(({ isNew }) => isNew === ofNew)
      .map(({ name }) => steps.rename(name + this.#suffix, name));
  }
}
