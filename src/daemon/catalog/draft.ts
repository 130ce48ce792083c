import { randomBytes } from 'node:crypto';
import type { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';
import { batchesOf } from '../each.js';

export interface DraftFile {
  name: string;
  isNew: boolean;
  encode(): Buffer;
}

/** Syncs that overlap share a journal commit and a flush of the disk's cache. */
const WRITERS = 8;
const FILES_PER_TRIP = 64;

export const unlinkIfThere = (name: string) => steps.tolerating(steps.unlink(name), 'ENOENT');

/** Handing a thread thousands of steps at once would hold up the event loop. */
export async function runForEach<Item>(
  directory: Place,
  items: readonly Item[],
  stepFor: (item: Item) => steps.Step,
): Promise<void> {
  for (const batch of batchesOf(items, FILES_PER_TRIP)) await directory.run(batch.map(stepFor));
}

/** Files in several directories, which are all written in full before any is put in place. */
export class Draft {
  readonly #contents: [Place, readonly DraftFile[]][] = [];
  readonly #suffix = `.${randomBytes(4).toString('hex')}.tmp`;

  /** Even if it fails, nothing is still being written when it ends. */
  async write(directory: Place, files: readonly DraftFile[], durable: boolean): Promise<void> {
    // Those in memory are put in place first, so that no record on disk names what is not there.
    this.#contents[durable ? 'push' : 'unshift']([directory, files]);
    const write = (file: DraftFile) =>
      steps.writeFile(file.name + this.#suffix, file.encode(), { mode: 0o600, durable });
    const shares = batchesOf(files, Math.ceil(files.length / (durable ? WRITERS : 1)));
    await allEnded([...shares].map((share) => runForEach(directory, share, write)));
  }

  /** New names go first. One may need space, as a replacement does not, but can be taken back. */
  async commit(root: Place): Promise<void> {
    let trip: steps.Step[] = [];
    for (const ofNew of [true, false]) {
      for (const [directory, files] of this.#contents) {
        const chosen = files.filter(({ isNew }) => isNew === ofNew);
        for (const batch of batchesOf(chosen, FILES_PER_TRIP)) {
          const renames = batch.map(({ name }) => steps.rename(name + this.#suffix, name));
          if (trip.push(...directory.route(), ...renames) < FILES_PER_TRIP) continue;
          await root.namespace.run(trip);
          trip = [];
        }
      }
    }
    await root.namespace.run(trip);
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
