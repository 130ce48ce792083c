/** Looks at a kubelet's root and says what is wrong. It changes nothing. */
import type { MountEntry } from '../mount/table/entry.js';
import { groupBy, shareFresh } from './collections.js';
import { DoctorInputError } from './errors.js';
import type { Case, PodRef } from './finding.js';
import { uidOfPath, type KubeletRoot } from './kubelet-root.js';
import { checkCoverage, choose } from './pods/matching.js';
import { doubtful, type PodList, type PodSource } from './pods/pod-list.js';
import { deviceCases } from './rules/devices.js';
import { finalizerFinding, podCase } from './rules/pod-case.js';
import { bareStagingCase, bareStagingDirectories, stagingCases } from './rules/staging.js';
import { isStopped, judge } from './standing.js';
import { mountPointOf, readPodDirectories, type PodDirectory } from './survey/directories.js';
import { holdersFrom, NO_HOLDERS, scanForHolders } from './survey/holders.js';
import { findAilments, hostOf, mountsBelow, type MountSurvey } from './survey/mounts.js';
import { POD_LOGS, recallNames, uidsInStaticManifests, type PodName } from './survey/traces.js';
import { surveyWorkloads, type Workloads } from './survey/workloads.js';

export const PROBE_TIMEOUT_MS = 2000;

export interface ExaminerOptions {
  root: KubeletRoot;
  source: PodSource | undefined;
  /** Why there is no source. */
  whyNoSource?: string | undefined;
  probeTimeoutMs?: number | undefined;
  overridesDrivers?: boolean | undefined;
  podLogs?: string | undefined;
}

export interface Scope {
  /** A name, NAMESPACE/NAME or a uid, as the operator gave it. */
  pod?: string | undefined;
  /** In place of the source's list. It is called once the directories have been read. */
  list?: (() => Promise<PodList>) | undefined;
}

export interface Diagnosis {
  cases: Case[];
  /** Why nothing may be repaired, and no pod is called an orphan. */
  doubt: string | undefined;
  podDirectories: number;
  mounts: number;
}

export class Examiner {
  readonly root: KubeletRoot;
  readonly source: PodSource | undefined;
  /** Never older than the call. */
  readonly workloads: () => Promise<Workloads>;
  readonly #options: ExaminerOptions;
  readonly #probeTimeoutMs: number;
  readonly #reloadTable;

  constructor(options: ExaminerOptions) {
    this.root = options.root;
    this.source = options.source;
    this.#options = options;
    this.#probeTimeoutMs = options.probeTimeoutMs ?? PROBE_TIMEOUT_MS;
    this.workloads = shareFresh(() => surveyWorkloads(this.root));
    this.#reloadTable = shareFresh(() => this.root.namespace.index.reload());
  }

  async examine(scope: Scope = {}): Promise<Diagnosis> {
    if (scope.pod !== undefined) return this.#examineNamed(scope.pod);
    const survey = await this.#surveyMounts();
    // The kubelet makes a directory only for a pod that the cluster already has. So with the list
    // taken second, a pod that is just starting can't seem to be an orphan.
    const directories = await readPodDirectories(this.root.pods);
    const listing = (scope.list ?? this.#list)();

    const [pods, staged, bare] = await Promise.all([
      this.#examinePods(survey, directories, listing),
      listing.then((list) => this.#examineStaging(list)),
      bareStagingDirectories(this.root),
    ]);
    const vacated = directories.flatMap(({ uid, volumes }) =>
      volumes
        .filter(({ hasBareFiles }) => hasBareFiles !== undefined)
        .map((volume) => `${this.root.pods.path}/${uid}/${mountPointOf(volume)}`),
    );
    const devices = await deviceCases(this.root, [...bare.map(({ path }) => path), ...vacated]);
    const written = bare
      .filter(({ hasFiles }) => hasFiles)
      .map(({ path }) => bareStagingCase(path));
    return { ...pods, cases: [...pods.cases, ...staged, ...written, ...devices] };
  }

  /** The same subject as it is now, with a new list. Without a case, nothing is wrong any more. */
  async reexamine({ pod, path }: Case): Promise<{ current?: Case; doubt: string | undefined }> {
    if (!pod) {
      const [list, workloads] = await Promise.all([this.#list(), this.workloads()]);
      const [current] = await this.#examineStaging(list, path);
      return { current, doubt: list.doubt ?? workloads.doubt };
    }
    const directories = await readPodDirectories(this.root.pods, [pod.uid]);
    const survey = await this.#surveyMounts(pod.uid);
    const { cases, doubt } = await this.#examinePods(survey, directories, this.#list());
    return { current: cases[0], doubt };
  }

  readonly #list = async (): Promise<PodList> =>
    this.source?.list() ?? doubtful(this.#options.whyNoSource ?? 'there is no pod list');

  async #examineStaging(list: PodList, only?: string): Promise<Case[]> {
    return stagingCases({
      root: this.root,
      table: await this.#reloadTable(),
      list,
      probeTimeoutMs: this.#probeTimeoutMs,
      overridesDrivers: this.#options.overridesDrivers ?? false,
      only,
    });
  }

  #recallNames(unlisted: readonly PodDirectory[]): Promise<Map<string, PodName>> {
    return recallNames(this.root.pods, unlisted, this.#options.podLogs ?? POD_LOGS);
  }

  async #examineNamed(wanted: string): Promise<Diagnosis> {
    const all = await readPodDirectories(this.root.pods);
    const given = await this.#list();
    const unlisted = all.filter(({ uid }) => !given.pods.has(uid));
    const names = await this.#recallNames(unlisted);
    const list = checkCoverage(given, unlisted, names);
    const uid = choose(wanted, [
      ...new Set(list.pods.values()),
      ...unlisted.map((each) => ({ uid: each.uid, ...names.get(each.uid) })),
    ]);
    const directories = all.filter((each) => each.uid === uid);
    const survey = await this.#surveyMounts(uid);
    const diagnosis = await this.#examinePods(survey, directories, Promise.resolve(list), true);
    const listed = list.pods.get(uid);
    if (directories.length > 0 || !listed) return diagnosis;

    const { name, namespace, nodeName } = listed;
    const place = this.root.pods.child(uid);
    const findings = finalizerFinding({ listed, place });
    if (findings.length === 0) {
      const whose = nodeName ? `. It is assigned to node ${nodeName}` : '';
      throw new DoctorInputError(`${namespace}/${name} has no directory under this root${whose}`);
    }
    const pod = { uid, name, namespace, state: 'terminating' } as const;
    const only = { path: place.path, pod, findings, actions: [], spared: [], ageMs: 0 };
    return { ...diagnosis, cases: [only] };
  }

  /** Of every pod, or of one. The probes go on while the caller does other work. */
  async #surveyMounts(uid?: string): Promise<MountSurvey> {
    const { pods } = this.root;
    const table = await this.#reloadTable();
    const host = await hostOf(pods, table);
    const mounts = mountsBelow(table, host, uid === undefined ? pods.path : `${pods.path}/${uid}`);
    const probing = findAilments(pods, table, mounts, this.#probeTimeoutMs);
    // Whoever awaits it hears of a failure, but an earlier one may keep them from it.
    probing.catch(() => undefined);
    return { table, host, mounts, probing };
  }

  async #examinePods(
    survey: MountSurvey,
    directories: readonly PodDirectory[],
    listing: Promise<PodList>,
    isNamed = false,
  ): Promise<Diagnosis> {
    const { root } = this;
    const { table, host, mounts, probing } = survey;
    const byPod = groupBy(mounts, ({ target }) => uidOfPath(root, target));
    const [ailments, { list, standings, workloads, holdersOf }] = await Promise.all([
      probing,
      listing.then((given) => this.#judgeAll(directories, given, host, isNamed)),
    ]);

    const cases: Case[] = [];
    for (const { directory, pod, ageMs, wantsHolders } of standings) {
      const own = byPod.get(pod.uid) ?? [];
      const found = podCase({
        pod,
        ageMs,
        place: root.pods.child(pod.uid),
        directory,
        listed: list.pods.get(pod.uid),
        processes: workloads.byPod.get(pod.uid) ?? [],
        table,
        mounts: own,
        ailments,
        holders: wantsHolders && holdersOf ? await holdersOf(pod.uid, own) : NO_HOLDERS,
        kubelet: workloads.kubelet,
        isNamed,
        overridesDrivers: this.#options.overridesDrivers ?? false,
      });
      if (found.findings.length + found.actions.length > 0 || isNamed) cases.push(found);
    }
    const doubt = list.doubt ?? workloads.doubt;
    return { cases, doubt, podDirectories: directories.length, mounts: mounts.length };
  }

  async #judgeAll(
    directories: readonly PodDirectory[],
    given: PodList,
    host: MountEntry | undefined,
    isNamed: boolean,
  ) {
    const unlisted = directories.filter(({ uid }) => !given.pods.has(uid));
    const [names, workloads] = await Promise.all([this.#recallNames(unlisted), this.workloads()]);
    const list = checkCoverage(given, unlisted, names);
    const staticUids =
      unlisted.length > 0
        ? await uidsInStaticManifests(this.root.namespace, workloads.kubelet)
        : undefined;

    const nowMs = Date.now();
    const standings = directories.map((directory) => {
      const { uid, modifiedMs } = directory;
      const processes = workloads.byPod.get(uid) ?? [];
      const { state, ageMs } = judge({
        uid,
        modifiedMs,
        list,
        processes,
        processDoubt: workloads.doubt,
        isInStaticManifest: staticUids?.has(uid) ?? false,
        nowMs,
      });
      const { name, namespace } = list.pods.get(uid) ?? names.get(uid) ?? {};
      const pod: PodRef = { uid, name, namespace, state };
      // A completed pod's directory stays, empty, for as long as its Job does.
      const isEmptied = state !== 'orphaned' && directory.volumes.length === 0 && !isNamed;
      const mayBeStopped = isStopped(state) || (state === 'unknown' && processes.length === 0);
      const hasSubPaths = directory.subPaths.length > 0;
      return { directory, pod, ageMs, wantsHolders: mayBeStopped && (!isEmptied || hasSubPaths) };
    });
    const scan = standings.some((each) => each.wantsHolders) && (await scanForHolders(this.root));
    const holdersOf = scan ? holdersFrom(this.root, scan, host) : undefined;
    return { list, standings, workloads, holdersOf };
  }
}
