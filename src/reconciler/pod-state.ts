import type { VolumeLocation } from '../spec/layout.js';
import { VolumeError } from '../spec/volume-error.js';
import { waitOf, type Wait } from './key.js';
import type { PodKey } from './pod-key.js';
import type { DesiredVolume, PodRef, Staleness } from './ports.js';
import type { VolumeKey } from './volume-key.js';

/** `failed` means that no retry can help. `recovered` was found on disk, and is not yet claimed. */
export type Phase = 'pending' | 'ready' | 'failed' | 'terminating' | 'recovered';

export interface VolumeState extends Wait {
  name: string;
  phase: Phase;
  location: VolumeLocation | undefined;
  /** What setUp gave. */
  path: string | undefined;
  stale?: Staleness;
}

export interface PodState extends PodRef, Wait {
  phase: Phase;
  volumes: VolumeState[];
}

/** `blocked`: only a change to the objects can take it further. */
export type Progress = 'done' | 'working' | 'blocked';

function phaseOfWanted<W, R, S>(
  pod: PodKey<W, R, S>,
  { name, resolution }: DesiredVolume<W>,
): Phase {
  if (resolution instanceof VolumeError) return resolution.permanent ? 'failed' : 'pending';
  const volume = pod.liveVolume(name);
  if (volume?.isReady) return 'ready';
  return volume?.hasGivenUp ? 'failed' : 'pending';
}

export function phaseOf<W, R, S>(pod: PodKey<W, R, S>): Phase {
  if (pod.isCondemned) return 'terminating';
  if (!pod.desired) return 'recovered';
  const phases = pod.desired.volumes.map((volume) => phaseOfWanted(pod, volume));
  if (phases.includes('failed')) return 'failed';
  return phases.includes('pending') || !pod.hasDirectory ? 'pending' : 'ready';
}

export function progressOf<W, R, S>(pod: PodKey<W, R, S>): Progress {
  if (pod.isCondemned || [...pod.volumes.values()].some(({ isRetired }) => isRetired))
    return 'working';
  if (!pod.desired) return 'done';
  if (!pod.hasDirectory) return 'working';
  let progress: Progress = 'done';
  for (const { name, resolution } of pod.desired.volumes) {
    const volume = pod.liveVolume(name);
    if (resolution instanceof VolumeError) progress = 'blocked';
    else if (volume?.isReady && !volume.isRechecking) continue;
    // If the volume that it waits for is being worked on, that one says so.
    else if (volume?.hasGivenUp || volume?.awaitedDependency !== undefined) progress = 'blocked';
    else return 'working';
  }
  return progress;
}

function stateOfKey<W, R, S>(volume: VolumeKey<W, R, S>, phase: Phase): VolumeState {
  const { name, location, path, stale } = volume;
  return {
    name,
    location,
    path,
    phase,
    ...(phase === 'recovered' ? { attempts: 0 } : volume.wait()),
    ...(stale && { stale }),
  };
}

function stateOfWanted<W, R, S>(pod: PodKey<W, R, S>, wanted: DesiredVolume<W>): VolumeState {
  const { name, resolution } = wanted;
  const phase = phaseOfWanted(pod, wanted);
  const volume = pod.liveVolume(name);
  if (resolution instanceof VolumeError) {
    const location = volume?.location ?? wanted.location;
    const { reason, message } = resolution;
    const stale = volume?.hasBeenReady && { stale: { reason, message } };
    return { name, phase, location, path: volume?.path, ...waitOf(resolution), ...stale };
  }
  if (volume && (volume.isRecorded || !pod.hasFailed)) return stateOfKey(volume, phase);
  const replacing = { reason: 'Replacing', message: 'the old volume must go first', attempts: 0 };
  return {
    name,
    phase,
    location: resolution,
    path: undefined,
    ...(volume ? pod.wait() : replacing),
  };
}

export function stateOf<W, R, S>(pod: PodKey<W, R, S>): PodState {
  const phase = phaseOf(pod);
  const wanted = pod.isCondemned ? [] : (pod.desired?.volumes ?? []);
  const others = [...pod.volumes.values()].filter(
    (volume) => volume.isRetired || !wanted.some(({ name }) => name === volume.name),
  );
  const volumes = [
    ...wanted.map((volume) => stateOfWanted(pod, volume)),
    ...others.map((volume) => stateOfKey(volume, volume.isRetired ? 'terminating' : 'recovered')),
  ];
  return { ...pod.ref, phase, ...pod.wait(), volumes };
}
