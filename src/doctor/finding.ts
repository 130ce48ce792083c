import type { Holder } from '../base/holder.js';
import type { MountEntry } from '../mount/table/entry.js';
import type { Site } from '../teardown/site.js';
import type { PodState } from './pod-state.js';
import type { PodDirectory } from './survey/directories.js';

export const FINDING_KINDS = [
  'OrphanedPod',
  'UnresponsiveMount',
  'DeadMount',
  'BusyMount',
  'NestedMount',
  'DataAtRisk',
  'MissingMount',
  'DeletedSource',
  'StackedMounts',
  'LeftoverSubPath',
  'FilesUnderMountPoint',
  'LeftoverCsiVolume',
  'MissingCsiRecord',
  'UnusedStagingMount',
  'DeviceStillInUse',
  'DirectoryInUse',
  'StillRunning',
  'Finalizer',
  'TeardownPending',
  'Unreadable',
] as const;

export interface PodRef {
  /** The name of its directory. */
  uid: string;
  name?: string;
  namespace?: string;
  state: PodState;
}

export interface Finding {
  kind: (typeof FINDING_KINDS)[number];
  path: string;
  cause: string;
  holders?: readonly Holder[];
  next: string;
}

/** One step of a repair. */
export interface Action {
  /** `unmount` leaves the directory to the kubelet. `remove` unmounts and then removes it. */
  verb: 'unmount' | 'remove';
  site: Site;
  /** What becomes of the files, for the plan. */
  effect: string;
  /** It is passed over unless every step before it has finished. */
  isLast?: boolean;
  /** The unresponsive mounts in the site. */
  hung?: readonly MountEntry[];
  neverDetaches?: boolean;
}

/** All that is wrong with one pod, one staging mount or one device, and what would mend it. */
export interface Case {
  path: string;
  pod?: PodRef;
  findings: Finding[];
  actions: Action[];
  /** Of an orphan that has nothing mounted, nothing in use and nothing to keep. */
  plainDirectory?: PodDirectory;
  /** For a running pod: the unmounts that would save data, if taken the moment that it stops. */
  rescue?: Action[];
  /** What the actions leave in place on purpose, and why. */
  spared: string[];
  /** How long it has been in a state that allows the actions. */
  ageMs: number;
}

/** A case that has no repair, as yet. */
export function caseOf(path: string, findings: Finding[] = [], pod?: PodRef): Case {
  return { path, pod, findings, actions: [], spared: [], ageMs: 0 };
}
