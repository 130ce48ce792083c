import { isDeepStrictEqual } from 'node:util';
import { SKIP_ZERO_CHECK } from '../../../block/request.js';
import { annotationList } from '../../../drivers/kubernetes/annotations.js';
import { MS } from '../../../mount/flags.js';
import { parseOptions } from '../../../mount/options.js';
import type { VolumeKind, VolumeSource } from '../../../drivers/kind.js';
import type { VolumeLocation } from '../../../store/layout.js';
import type { Pod } from '../../../drivers/kubernetes/objects.js';
import type { SubPath } from '../../../core/volume/sub-paths.js';
import { manifestWarnings } from './manifest-warnings.js';
import type { Work } from '../../../core/set-up.js';

/** Each entry by itself: a later `rw` must not permit a format that an `ro` forbids. */
const asksForReadOnly = (entry: string): boolean => (parseOptions([entry]).set & MS.RDONLY) !== 0;

function isReadOnly(source: VolumeSource): boolean {
  const persistent = source.persistentVolume?.spec;
  const flagged = [source, persistent].flatMap((each) => [
    each?.csi,
    each?.awsElasticBlockStore,
    each?.cinder,
  ]);
  return (
    [source.persistentVolumeClaim, ...flagged].some((each) => each?.readOnly) ||
    (persistent?.mountOptions.some(asksForReadOnly) ?? false)
  );
}

/** One volume of a pod, as the core sees it. A node has thousands, so it copies nothing. */
export class PodWork implements Work {
  readonly wantedAt = performance.now();
  readonly readOnly: boolean;

  constructor(
    /** Kept current, though a change to it alone is no reason to run the setup again. */
    public pod: Pod,
    readonly source: VolumeSource,
    readonly driver: VolumeKind,
    readonly spec: unknown,
    readonly location: VolumeLocation,
    readonly subPaths: readonly SubPath[],
  ) {
    this.readOnly = isReadOnly(source);
  }

  get consumerUid(): string {
    return this.pod.metadata.uid;
  }

  get consumer(): Pod {
    return this.pod;
  }

  get label(): string {
    return this.source.name;
  }

  get mountOptions(): readonly string[] {
    return this.source.persistentVolume?.spec.mountOptions ?? [];
  }

  get fsGroup(): number | undefined {
    return this.pod.spec.securityContext.fsGroup;
  }

  get fsGroupChangePolicy(): Work['fsGroupChangePolicy'] {
    return this.pod.spec.securityContext.fsGroupChangePolicy;
  }

  get fsType(): string | undefined {
    return (this.source.persistentVolume?.spec ?? this.source).csi?.fsType;
  }

  get skipsZeroCheck(): string[] {
    return annotationList(this.source, this.pod, SKIP_ZERO_CHECK);
  }

  warnings(isStaged: boolean): string[] {
    return manifestWarnings(this.source, this.pod, isStaged);
  }

  isSameAs(other: PodWork): boolean {
    const essence = ({ pod, source, spec, location, subPaths }: PodWork) => [
      source,
      spec,
      location,
      subPaths,
      pod.spec.securityContext,
    ];
    return isDeepStrictEqual(essence(this), essence(other));
  }
}
