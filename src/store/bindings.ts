/** Which claim each PersistentVolume belongs to. A record each, so that one change is one write. */
import { createHash } from 'node:crypto';
import { ignoring } from '../base/errors.js';
import type { Place } from '../mount/place.js';
import { list } from '../mount/steps.js';
import {
  DamagedRecordError,
  isTemporaryName,
  readRecordOrDamage,
  removeRecord,
  writeRecord,
  type RecordFormat,
} from './record.js';

export interface Binding {
  readonly volume: string;
  /** `namespace/name`. */
  readonly claim: string;
  /** The claim was deleted. The volume still has its data. */
  readonly isReleased: boolean;
  /** The claim names the volume, or the reverse, so the manifests restore it after a power cut. */
  readonly isNamed: boolean;
}

const FORMAT: RecordFormat<Binding> = {
  version: 1,
  remedy:
    'Give each claim the volumeName of the volume that has its data. Then remove the record and restart',
  parse({ volume, claim, isReleased, isNamed }) {
    if (typeof volume !== 'string' || typeof claim !== 'string') {
      throw new Error('its fields are not those of a binding');
    }
    return { volume, claim, isReleased: isReleased === true, isNamed: isNamed === true };
  },
};

const DIRECTORY = 'claims';

/** A volume's own name may be too long for a file. */
const fileNameOf = (volume: string): string =>
  `${createHash('sha256').update(volume).digest('hex')}.json`;

/** Changes count at once, and reach the disk in the background. */
export class Bindings {
  readonly #directory: Place;
  readonly #byVolume = new Map<string, Binding>();
  readonly #byClaim = new Map<string, Binding>();
  readonly #damaged = new Map<string, DamagedRecordError>();
  /** The last write of each record that is not yet known to have succeeded. */
  readonly #writes = new Map<string, Promise<void>>();

  private constructor(directory: Place) {
    this.#directory = directory;
  }

  static async open(root: Place): Promise<Bindings> {
    const bindings = new Bindings(root.child(DIRECTORY));
    const [names = []] = (await bindings.#directory.run([list()]).catch(ignoring('ENOENT'))) ?? [];
    await Promise.all(names.map((name) => bindings.#load(name)));
    return bindings;
  }

  /** A record that can't be read, which may tie any claim to any volume. */
  get damage(): DamagedRecordError | undefined {
    const [first] = this.#damaged.values();
    return first;
  }

  all(): Binding[] {
    return [...this.#byVolume.values()];
  }

  ofVolume(volume: string): Binding | undefined {
    return this.#byVolume.get(volume);
  }

  /** The present one or, failing that, a released one. */
  ofClaim(claim: string): Binding | undefined {
    return this.#byClaim.get(claim);
  }

  set(binding: Binding): void {
    this.#forget(binding.volume);
    this.#remember(binding);
    this.#damaged.delete(fileNameOf(binding.volume));
    this.#save(binding.volume);
  }

  delete(volume: string): void {
    this.#forget(volume);
    this.#save(volume);
  }

  /** Resolves once the volume's record is stored. A write that has failed is tried again. */
  async flush(volume: string): Promise<void> {
    await this.#writes.get(volume)?.catch(() => {
      this.#save(volume);
      return this.#writes.get(volume);
    });
  }

  async idle(): Promise<void> {
    await Promise.allSettled(this.#writes.values());
  }

  async #load(name: string): Promise<void> {
    const file = this.#directory.child(name);
    if (isTemporaryName(name)) return removeRecord(file).catch(ignoring('EISDIR'));
    if (!/^[0-9a-f]{64}\.json$/.test(name)) return;
    const binding = await readRecordOrDamage(FORMAT, file);
    if (binding instanceof DamagedRecordError) this.#damaged.set(name, binding);
    else if (binding) this.#remember(binding);
  }

  #remember(binding: Binding): void {
    this.#byVolume.set(binding.volume, binding);
    if (!binding.isReleased || !this.#byClaim.has(binding.claim)) {
      this.#byClaim.set(binding.claim, binding);
    }
  }

  #forget(volume: string): void {
    const binding = this.#byVolume.get(volume);
    this.#byVolume.delete(volume);
    if (binding && this.#byClaim.get(binding.claim) === binding)
      this.#byClaim.delete(binding.claim);
  }

  #save(volume: string): void {
    const file = this.#directory.child(fileNameOf(volume));
    const store = (): Promise<void> => {
      const binding = this.#byVolume.get(volume);
      if (!binding) return removeRecord(file);
      const durable = !binding.isNamed || binding.isReleased;
      return writeRecord(FORMAT, file, binding, { durable });
    };
    const write = this.#writes.get(volume)?.then(store, store) ?? store();
    this.#writes.set(volume, write);
    write.then(
      () => this.#writes.get(volume) === write && this.#writes.delete(volume),
      // `flush` reports it, to the pods that need this record.
      () => undefined,
    );
  }
}
