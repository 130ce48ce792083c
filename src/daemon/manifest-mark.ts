import type { Place } from '../mount/place.js';
import { readRecord, removeRecord, writeRecord, type RecordFormat } from '../store/record.js';

const MARK = 'mountwarden-manifests.json';

interface Origin {
  path: string;
  mountPoint: string;
}

const FORMAT: RecordFormat<Origin> = {
  version: 1,
  parse: ({ path, mountPoint }) => ({ path: String(path), mountPoint: String(mountPoint) }),
};

/** A damaged mark still says that there were manifests. */
const UNKNOWN: Origin = { path: 'PATH', mountPoint: '/' };

/**
 * Remembers where a root's manifests were, so that neither a forgotten flag nor a disk that is not
 * mounted yet removes their pods.
 */
export class ManifestMark {
  readonly #file: Place;
  #origin: Origin | undefined;

  static async open(root: Place): Promise<ManifestMark> {
    const file = root.child(MARK);
    return new ManifestMark(file, await readRecord(FORMAT, file).catch(() => UNKNOWN));
  }

  private constructor(file: Place, origin: Origin | undefined) {
    this.#file = file;
    this.#origin = origin;
  }

  get origin(): Origin | undefined {
    return this.#origin;
  }

  async set(origin: Origin | undefined): Promise<void> {
    if (origin?.path === this.#origin?.path && origin?.mountPoint === this.#origin?.mountPoint) {
      return;
    }
    try {
      await (origin ? writeRecord(FORMAT, this.#file, origin) : removeRecord(this.#file));
      this.#origin = origin;
    } catch {
      // A full disk must not stop the teardown that would free it. The next reading tries again.
    }
  }
}
