/** The rules by which a claim gets its PersistentVolume, and keeps it. */
import { SetMap } from '../../../base/set-map.js';
import { failure, VolumeError } from '../../../base/volume-error.js';
import type {
  NamespacedName,
  PersistentVolume,
  PersistentVolumeClaim,
} from '../../../drivers/kubernetes/objects.js';
import type { Bindings } from '../../../store/bindings.js';
import { mismatchOf } from './claim-fit.js';

const NAMES_SHOWN = 5;

export const claimId = ({ namespace, name }: NamespacedName): string => `${namespace}/${name}`;

function listed(items: readonly string[]): string {
  const more = items.length - NAMES_SHOWN;
  return items.slice(0, NAMES_SHOWN).join(', ') + (more > 0 ? ` and ${more} more` : '');
}

export class ClaimBinder {
  readonly #bindings: Bindings;
  readonly #volumes = new Map<string, PersistentVolume>();
  /** Volumes that have no claim at present, so that a search can skip the others. */
  readonly #unclaimed = new Set<PersistentVolume>();
  readonly #claims = new Map<string, PersistentVolumeClaim>();
  /** Claims that have no volume, each with the reason once it has been tried. */
  readonly #waiting = new Map<string, VolumeError | undefined>();
  readonly #untried = new Set<string>();
  readonly #claimsNaming = new SetMap();
  readonly #volumesNaming = new SetMap();
  /** Something has changed that any waiting claim may care about. */
  #isRetryDue = false;

  constructor(bindings: Bindings) {
    this.#bindings = bindings;
  }

  hasClaim(id: string): boolean {
    return this.#claims.has(id);
  }

  hasVolume(name: string): boolean {
    return this.#volumes.has(name);
  }

  /** The name of the claim's volume, or why it has none. */
  outcomeOf(id: string): string | VolumeError | undefined {
    return this.#waiting.has(id) ? this.#waiting.get(id) : this.#bindings.ofClaim(id)?.volume;
  }

  setClaim(id: string, claim: PersistentVolumeClaim | undefined): void {
    const named = this.#claims.get(id)?.spec.volumeName;
    this.#claims.delete(id);
    this.#waiting.delete(id);
    if (named !== undefined) {
      this.#claimsNaming.delete(named, id);
      this.#isRetryDue = true;
    }
    if (!claim) return;
    this.#claims.set(id, claim);
    if (claim.spec.volumeName !== undefined) this.#claimsNaming.add(claim.spec.volumeName, id);
    const binding = this.#bindings.ofClaim(id);
    if (binding && !binding.isReleased) return;
    this.#waiting.set(id, undefined);
    this.#untried.add(id);
  }

  setVolume(name: string, volume: PersistentVolume | undefined): void {
    const before = this.#volumes.get(name);
    if (before) this.#unclaimed.delete(before);
    if (before?.spec.claimRef) this.#volumesNaming.delete(claimId(before.spec.claimRef), name);
    this.#volumes.delete(name);
    this.#isRetryDue = true;
    if (!volume) return;
    this.#volumes.set(name, volume);
    if (volume.spec.claimRef) this.#volumesNaming.add(claimId(volume.spec.claimRef), name);
    if (this.#bindings.ofVolume(name)?.isReleased ?? true) this.#unclaimed.add(volume);
  }

  /** Its claim has gone. While the volume exists, another claim gets its data only by naming it. */
  release(name: string, isVolumeGone: boolean): void {
    const binding = this.#bindings.ofVolume(name);
    if (!binding || (binding.isReleased && !isVolumeGone)) return;
    if (isVolumeGone) this.#bindings.delete(name);
    else this.#bindings.set({ ...binding, isReleased: true });
    this.setVolume(name, this.#volumes.get(name));
  }

  /** Binds what can be bound, and gives the claims whose outcome may have changed. */
  settle(): string[] {
    const tried = new Set<string>();
    while (this.#isRetryDue || this.#untried.size > 0) {
      const round = [...(this.#isRetryDue ? this.#waiting.keys() : this.#untried)];
      this.#isRetryDue = false;
      this.#untried.clear();
      for (const id of round) {
        const claim = this.#claims.get(id);
        if (!claim) continue;
        tried.add(id);
        const outcome = this.#choose(id, claim);
        if (outcome instanceof VolumeError) this.#waiting.set(id, outcome);
        else this.#bind(id, claim, outcome);
      }
    }
    return [...tried];
  }

  #bind(id: string, claim: PersistentVolumeClaim, volume: PersistentVolume): void {
    const isNamed = claim.spec.volumeName !== undefined || volume.spec.claimRef !== undefined;
    this.#bindings.set({ volume: volume.metadata.name, claim: id, isReleased: false, isNamed });
    this.#waiting.delete(id);
    this.#unclaimed.delete(volume);
    // A claim that had two candidates may now have one.
    this.#isRetryDue = true;
  }

  /** Why a volume is another claim's, if it is. Naming a released volume takes it over. */
  #prevents(id: string, { metadata, spec }: PersistentVolume, isNamed: boolean) {
    const binding = this.#bindings.ofVolume(metadata.name);
    if (binding && !binding.isReleased) return `is bound to ${binding.claim}`;
    const reservedFor = spec.claimRef && claimId(spec.claimRef);
    if (reservedFor) return reservedFor === id ? undefined : `is reserved for ${reservedFor}`;
    if (isNamed) return undefined;
    const [namedBy] = this.#claimsNaming.get(metadata.name);
    if (namedBy) return `is reserved for ${namedBy}`;
    if (!binding || binding.claim === id) return undefined;
    return `has the data of the deleted claim ${binding.claim}, so only volumeName can choose it`;
  }

  #choose(id: string, claim: PersistentVolumeClaim): PersistentVolume | VolumeError {
    const subject = `persistentvolumeclaim "${claim.metadata.name}"`;
    const unbound = (why: string) =>
      new VolumeError('ClaimNotBound', `${subject} is not bound: ${why}`);
    const { volumeName } = claim.spec;
    const named = volumeName === undefined ? [...this.#volumesNaming.get(id)] : [volumeName];
    const { damage } = this.#bindings;
    if (named.length === 0 && damage) {
      return unbound(damage.message);
    }

    const pool =
      named.length > 0 ? named.flatMap((name) => this.#volumes.get(name) ?? []) : this.#unclaimed;
    const fitting: PersistentVolume[] = [];
    const refusals: string[] = [];
    for (const volume of pool) {
      const why =
        named.length > 0
          ? this.#prevents(id, volume, true)
          : (mismatchOf(claim, volume) ?? this.#prevents(id, volume, false));
      if (why) refusals.push(`${volume.metadata.name} ${why}`);
      else fitting.push(volume);
    }

    const earlier = this.#bindings.ofClaim(id)?.volume;
    const [first, second] = fitting;
    const chosen = second ? fitting.find(({ metadata }) => metadata.name === earlier) : first;
    if (chosen) return chosen;
    if (second) {
      const names = listed(fitting.map(({ metadata }) => metadata.name).toSorted());
      const message = `${subject} fits more than one volume (${names}). Choose one with volumeName`;
      return failure('ClaimAmbiguous', message);
    }
    if (refusals.length > 0) return unbound(listed(refusals));
    return unbound(
      volumeName ? `persistentvolume "${volumeName}" not found` : 'no persistentvolume is free',
    );
  }
}
