/** One volume, from its work to ready. */
import { split } from '../base/paths.js';
import { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import type { OperationContext, SetUpOperation, VolumeReady } from './reconciler/ports.js';
import * as layout from '../store/layout.js';
import { tearDown } from '../teardown/tear-down.js';
import { unmountSite } from '../teardown/unmount-site.js';
import type { Driver, Staged } from './driver.js';
import { layersAt } from './volume/ensure-mount.js';
import { NOT_MOUNTED, rootOf, type VolumeOptions, type VolumeSetup } from './volume/setup.js';
import { bindSubPaths, type SubPath } from './volume/sub-paths.js';
import type { WatchedMount } from './drift.js';
import { orThrow, policyFor, type Workspace } from './workspace.js';

/** All that one volume's setup needs, whichever front end wants it. */
export interface Work extends VolumeOptions {
  readonly driver: Driver;
  readonly spec: unknown;
  readonly location: layout.VolumeLocation;
  readonly subPaths: readonly SubPath[];
  /** What it asks for in vain. */
  warnings?(isStaged: boolean): string[];
}

export function setupOf(
  { root, parentMode }: Workspace,
  boundary: Place,
  work: Work,
  context: OperationContext & Partial<Pick<SetUpOperation<Staged>, 'isRepair' | 'dependencies'>>,
): VolumeSetup {
  const { location } = work;
  return {
    consumerUid: work.consumerUid,
    label: work.label,
    readOnly: work.readOnly,
    mountOptions: work.mountOptions,
    fsGroup: work.fsGroup,
    fsGroupChangePolicy: work.fsGroupChangePolicy,
    root,
    parentMode,
    directory: location.directory,
    consumerDirectory: boundary,
    place: boundary.child(layout.volumePath(location)),
    top: NOT_MOUNTED,
    isCovered: false,
    isSecret: work.driver.contents === 'secret',
    isRaw: location.isRaw ?? false,
    isRepair: context.isRepair ?? false,
    dependencies: context.dependencies ?? {},
    signal: context.signal,
    notify: context.notify,
    reportProgress: context.reportProgress,
    yieldSlot: context.yieldSlot,
    unmountAll: (place, keep) =>
      orThrow(
        unmountSite({ place, boundary, contents: 'kept' }, policyFor(root, context), { keep }),
      ),
    remove: (site) => orThrow(tearDown({ ...site, boundary }, policyFor(root, context))),
  };
}

/** Makes the volume's directory and sees what is on it. Gives whether it has had subPaths. */
async function prepare(setup: VolumeSetup, { driver, location }: Work): Promise<boolean> {
  const { parent, name } = split(layout.volumePath(location));
  const mode = setup.parentMode;
  const makeOwn = steps.tolerating(steps.makeDirectory(name, { mode }), 'EEXIST');
  const make = [steps.enter(parent, { create: mode }), ...(setup.isRaw ? [] : [makeOwn])];
  const [subPaths, ...rest] = await setup.consumerDirectory.run(
    [
      steps.tolerating(steps.locate(layout.subPathDirectoryOf(setup.directory)), 'ENOENT'),
      ...(driver.hasNoDirectory ? [] : [...make, steps.tolerating(steps.locate(name), 'ENOENT')]),
    ],
    { create: mode },
  );
  setup.top = (rest.at(-1) as steps.Location | null | undefined) ?? NOT_MOUNTED;
  return subPaths !== null;
}

/** Whether the volume has the mount that its last setup left, of a directory that still exists. */
async function isAsLeft(setup: VolumeSetup, { mountId }: VolumeReady): Promise<boolean> {
  if (setup.top.mountId !== mountId) return false;
  return !(await layersAt(setup.place, setup.top)).at(-1)?.deleted;
}

export async function setUpVolume(
  work: Work,
  setup: VolumeSetup,
  { unchanged, starting, staged }: SetUpOperation<Staged>,
): Promise<{ ready: VolumeReady; mounts: WatchedMount[] }> {
  const { namespace, path } = setup.place;
  const hadSubPaths = await prepare(setup, work);
  for (const warning of setup.isRepair ? [] : (work.warnings?.(staged !== undefined) ?? [])) {
    const message = `volume "${work.label}": ${warning}`;
    setup.notify({ type: 'Warning', reason: 'DoubtfulManifest', message });
  }
  let ready: VolumeReady;
  // A recheck comes at each start of a container, and must change nothing that the others have.
  if (unchanged && (await isAsLeft(setup, unchanged))) {
    ready = unchanged;
    setup.isCovered = ready.isCovered ?? false;
  } else {
    const made = await work.driver.setUp(work.spec, setup, staged);
    ready = {
      path: made.path,
      refreshInMs: made.refreshInMs,
      stale: made.stale,
      mountId: setup.top.mountId,
      isOwnTmpfs: setup.top.isOwnTmpfs,
      isCovered: setup.isCovered,
    };
  }

  const { isMountPoint, mountId } = setup.top;
  const mounts: WatchedMount[] = isMountPoint
    ? [{ path, mountId, isOwnTmpfs: ready.isOwnTmpfs }]
    : [];
  if (work.subPaths.length > 0 || hadSubPaths) {
    const subPaths = work.subPaths.map((each) =>
      starting.includes(each.container) ? { ...each, isDeferred: false } : each,
    );
    const volume = ready.path === path ? rootOf(setup) : Place.at(namespace, ready.path);
    mounts.push(...(await bindSubPaths(setup, volume, subPaths)));
  }
  return { ready, mounts };
}
