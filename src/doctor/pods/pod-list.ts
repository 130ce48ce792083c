/** What the cluster says about pods, cut down to what decides whether one may be touched. */
import { dig, listAt, textAt, timeAt } from '../json.js';

export interface ListedPod {
  /** The name of its directory. For a mirror pod, that is the static pod's config hash. */
  uid: string;
  name: string;
  namespace: string;
  /** Its `metadata.uid`. */
  objectUid: string;
  nodeName: string | undefined;
  isStatic: boolean;
  phase: string | undefined;
  /** When its deletion was asked for. */
  deletedMs: number | undefined;
  /** When its grace period ends. */
  deadlineMs: number | undefined;
  lastExitMs: number | undefined;
  runningContainers: string[];
  finalizers: string[];
  /** It has a volume that may be staged under plugins/. */
  mayStage: boolean;
}

export interface PodList {
  pods: ReadonlyMap<string, ListedPod>;
  /** Why a pod that is missing from it may exist all the same. */
  doubt?: string | undefined;
  /** A pod made after this is missing from it. */
  takenMs: number;
  /** Set if it may have been made for this namespace alone. */
  soleNamespace?: string | undefined;
}

export interface PodSource {
  /** For people: a file's path or a server's address. */
  readonly origin: string;
  readonly node: string | undefined;
  /** A list that is no older than the call, or as new as a file is. A failure sets `doubt`. */
  list(): Promise<PodList>;
}

export const doubtful = (doubt: string): PodList => ({
  pods: new Map(),
  doubt,
  takenMs: Date.now(),
});

/** By `uid` and `objectUid`: a copy of a mirror pod keeps its hash, but has its own directory. */
export const byUid = (pods: readonly ListedPod[]): Map<string, ListedPod> =>
  new Map(pods.flatMap((pod) => [pod.uid, pod.objectUid].map((uid) => [uid, pod] as const)));

const UNSTAGED_SOURCES =
  'emptyDir secret configMap downwardAPI projected hostPath image nfs csi'.split(' ');
const STATUS_LISTS = ['initContainerStatuses', 'containerStatuses', 'ephemeralContainerStatuses'];

export function readPod(object: unknown): ListedPod {
  const kind = textAt(object, 'kind') ?? 'Pod';
  if (kind !== 'Pod') throw new Error(`it holds a ${kind}, where only pods belong`);
  const metadata = dig(object, 'metadata');
  const objectUid = textAt(metadata, 'uid');
  if (!objectUid) throw new Error(`pod ${textAt(metadata, 'name') ?? '(unnamed)'} has no uid`);

  const annotation = (name: string) => textAt(metadata, 'annotations', `kubernetes.io/${name}`);
  const hash = annotation('config.hash') ?? annotation('config.mirror');
  const statuses = STATUS_LISTS.flatMap((key) => listAt(object, 'status', key));
  const exits = statuses.flatMap((each) => timeAt(each, 'state', 'terminated', 'finishedAt') ?? []);
  const deadlineMs = timeAt(metadata, 'deletionTimestamp');
  const graceMs = 1000 * (Number(dig(metadata, 'deletionGracePeriodSeconds')) || 0);
  return {
    uid: hash ?? objectUid,
    name: textAt(metadata, 'name') ?? objectUid,
    namespace: textAt(metadata, 'namespace') ?? 'default',
    objectUid,
    nodeName: textAt(object, 'spec', 'nodeName'),
    isStatic: hash !== undefined,
    phase: textAt(object, 'status', 'phase'),
    deletedMs: deadlineMs === undefined ? undefined : deadlineMs - graceMs,
    deadlineMs,
    lastExitMs: exits.length > 0 ? Math.max(...exits) : undefined,
    runningContainers: statuses
      .filter((each) => dig(each, 'state', 'running'))
      .map((each) => textAt(each, 'name') ?? 'unnamed'),
    finalizers: listAt(metadata, 'finalizers').map(String),
    mayStage: listAt(object, 'spec', 'volumes').some(
      (volume) => !UNSTAGED_SOURCES.some((source) => dig(volume, source)),
    ),
  };
}

/** Throws on anything but a list of pods. */
export function readPage(document: unknown) {
  const kind = textAt(document, 'kind');
  const items = dig(document, 'items');
  if (kind === 'Status') throw new Error(`it is an error: ${textAt(document, 'message')}`);
  if (!Array.isArray(items) || !['List', 'PodList', undefined].includes(kind)) {
    throw new Error(`it is ${kind ? `a ${kind}, ` : ''}not a list of pods`);
  }
  const next = textAt(document, 'metadata', 'continue');
  return {
    pods: items.map(readPod),
    next,
    hasMore: next !== undefined || Number(dig(document, 'metadata', 'remainingItemCount')) > 0,
    resourceVersion: textAt(document, 'metadata', 'resourceVersion'),
  };
}
