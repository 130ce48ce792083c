import { randomBytes } from 'node:crypto';
import { batchesOf } from '../../base/collections.js';
import type { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';

export interface DraftFile {
  name: string;
  isNew: boolean;
  encode(): Buffer;
}

/** Syncs that overlap share a journal commit and a flush of the disk's cache. */
const WRITERS = 8;
const FILES_PER_BATCH = 64;

export const unlinkIfThere = (name: string) => steps.tolerating(steps.unlink(name), 'ENOENT');

/** Handing a thread thousands of steps at once would hold up the event loop. */
export async function runForEach<Item>(
  directory: Place,
  items: readonly Item[],
  stepFor: (item: Item) => steps.Step,
): Promise<void> {
  for (const batch of batchesOf(items, FILES_PER_BATCH)) await directory.run(batch.map(stepFor));
}

/** Files in several directories, which are all written in full before any is put in place. */
export class Draft {
  readonly #contents: [Place, readonly DraftFile[]][] = [];
  readonly #suffix = `.${randomBytes(4).toString('hex')}.tmp`;

  /** Even if it fails, nothing is still being written when it ends. */
  async write(directory: Place, files: readonly DraftFile[], durable: boolean): Promise<void> {
    // Secrets on the tmpfs are renamed first, so that no record on disk names a missing one.
    this.#contents[durable ? 'push' : 'unshift']([directory, files]);
    const write = (file: DraftFile) =>
      steps.writeFile(file.name + this.#suffix, file.encode(), { mode: 0o600, durable });
    const shares = batchesOf(files, Math.ceil(files.length / (durable ? WRITERS : 1)));
    await allEnded([...shares].map((share) => runForEach(directory, share, write)));
  }

  /** New names go first: only their renames can fail for lack of space, and they can be undone. */
  async commit(root: Place): Promise<void> {
    let pending: steps.Step[] = [];
    for (const ofNew of [true, false]) {
      for (const [directory, files] of this.#contents) {
        const chosen = files.filter(({ isNew }) => isNew === ofNew);
        for (const batch of batchesOf(chosen, FILES_PER_BATCH)) {
          const renames = batch.map(({ name }) => steps.rename(name + this.#suffix, name));
          if (pending.push(...directory.route(), ...renames) < FILES_PER_BATCH) continue;
          await root.namespace.run(pending);
          pending = [];
        }
      }
    }
    await root.namespace.run(pending);
  }

  async discard(): Promise<void> {
    for (const [directory, files] of this.#contents) {
      const names = files.flatMap(({ name, isNew }) =>
        isNew ? [name + this.#suffix, name] : [name + this.#suffix],
      );
      await runForEach(directory, names, unlinkIfThere)
        .then(() => directory.run([steps.sync()]))
        .catch(() => undefined);
    }
  }
}

/** As `Promise.all`, but a failure waits for the others. */
export async function allEnded(work: readonly Promise<void>[]): Promise<void> {
  await Promise.allSettled(work);
  await Promise.all(work);
}
