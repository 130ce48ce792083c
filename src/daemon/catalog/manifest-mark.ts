import type { Place } from '../../mount/place.js';
import {
  describeDamage,
  readRecord,
  removeRecord,
  writeRecord,
  type RecordFormat,
} from '../../store/record.js';

const MARK = 'mountwarden-manifests.json';

interface Origin {
  path: string;
  mountPoint: string;
}

const FORMAT: RecordFormat<Origin> = {
  version: 1,
  remedy: 'Start with the same --manifests as before, which keeps their pods',
  parse: ({ path, mountPoint }) => ({ path: String(path), mountPoint: String(mountPoint) }),
};

/** Stands in for a damaged record, whose presence still shows that there were manifests. */
const UNKNOWN: Origin = { path: 'PATH', mountPoint: '/' };

/**
 * Remembers where a root's manifests were, so that neither a forgotten flag nor a disk that is not
 * mounted yet removes their pods.
 */
export class ManifestMark {
  readonly #file: Place;
  origin: Origin | undefined;
  /** What was wrong with the record at the start. */
  readonly damage: string | undefined;

  static async open(root: Place): Promise<ManifestMark> {
    const file = root.child(MARK);
    try {
      return new ManifestMark(file, await readRecord(FORMAT, file));
    } catch (error) {
      return new ManifestMark(file, UNKNOWN, describeDamage(FORMAT, file, error));
    }
  }

  private constructor(file: Place, origin: Origin | undefined, damage?: string) {
    this.#file = file;
    this.damage = damage;
    this.origin = origin;
  }

  async set(origin: Origin | undefined): Promise<void> {
    if (origin?.path === this.origin?.path && origin?.mountPoint === this.origin?.mountPoint)
      return;
    try {
      await (origin ? writeRecord(FORMAT, this.#file, origin) : removeRecord(this.#file));
      this.origin = origin;
    } catch {
      // A full disk must not stop the teardown that would free it. The next reading tries again.
    }
  }
}
