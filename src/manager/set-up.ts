/** One volume, from its work to ready. */
import { checkPath } from '../mount/arguments.js';
import { below, isWithin, split } from '../mount/paths.js';
import { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import type { OperationContext, SetUpOperation, VolumeReady } from '../reconciler/ports.js';
import * as layout from '../spec/layout.js';
import { failure } from '../spec/volume-error.js';
import { tearDown } from '../teardown/tear-down.js';
import { unmountSite } from '../teardown/unmount-site.js';
import { writeFiles } from '../volume/atomic-writer.js';
import { ensureBind, ensureTmpfs, layersAt } from '../volume/ensure-mount.js';
import type { SetUpContext } from '../volume/plugin.js';
import { bindSubPaths } from '../volume/sub-paths.js';
import { askSource, contentsOf, lookAtSource, type VolumeSite } from '../volume/volume-site.js';
import type { Devices, StagedDevice } from './devices.js';
import type { WatchedMount } from './drift.js';
import { manifestWarnings } from './manifest-warnings.js';
import type { Work } from './resolve.js';
import { orThrow, policyFor, type Workspace } from './workspace.js';

const NOT_MOUNTED: steps.Location = { isMountPoint: false, mountId: -1 };

export function siteFor(
  { root, parentMode }: Workspace,
  { pod, source, location, plugin, readOnly }: Work,
  context: OperationContext,
  facts: { isRepair: boolean },
): VolumeSite {
  const boundary = root.child(layout.podPath(pod.metadata.uid));
  return {
    isRepair: facts.isRepair,
    isSharedWithOtherPods: false,
    pod,
    source,
    readOnly,
    parentMode,
    directory: location.directory,
    podDirectory: boundary,
    place: boundary.child(layout.volumePath(location)),
    top: NOT_MOUNTED,
    isCovered: false,
    isSecret: plugin.contents === 'secret',
    isRaw: location.isRaw ?? false,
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
async function prepare(site: VolumeSite, { plugin, location }: Work): Promise<boolean> {
  const { parent, name } = split(layout.volumePath(location));
  const mode = site.parentMode;
  const makeOwn = steps.tolerating(steps.makeDirectory(name, { mode }), 'EEXIST');
  const make = [steps.enter(parent, { create: mode }), ...(site.isRaw ? [] : [makeOwn])];
  const [subPaths, ...rest] = await site.podDirectory.run(
    [
      steps.tolerating(steps.locate(layout.subPathsOf(site.directory)), 'ENOENT'),
      ...(plugin.hasNoDirectory ? [] : [...make, steps.tolerating(steps.locate(name), 'ENOENT')]),
    ],
    { create: mode },
  );
  site.top = (rest.at(-1) as steps.Location | null | undefined) ?? NOT_MOUNTED;
  return subPaths !== null;
}

async function lookAgain(site: VolumeSite): Promise<void> {
  const [top] = await site.place.parent.run([
    steps.tolerating(steps.locate(site.place.name), 'ENOENT'),
  ]);
  site.top = top ?? NOT_MOUNTED;
}

async function makeDirectory(site: VolumeSite, others: string[], path: string, mode = 0o755) {
  const { namespace, path: own } = site.place;
  const volume = [own, ...others].find((each) => isWithin(checkPath(path, 'path'), each));
  if (volume === undefined || path.split('/').includes('..')) {
    throw failure('InvalidPlugin', `${path} is not in the volume, nor in one that it depends on`);
  }
  if (!Number.isInteger(mode) || mode < 0 || mode > 0o7777) {
    throw failure('InvalidPlugin', `the mode of ${path} must be from 0 to 07777`);
  }
  const top = volume === own ? contentsOf(site).isolatedIfFuse() : Place.at(namespace, volume);
  const make = [steps.enter(below(volume, path), { create: mode }), steps.list('', 1)];
  await askSource(site, { namespace, path }, (options) => top.run(make, options));
}

/** Whether the volume has the mount that its last setup left, of a directory that still exists. */
async function isAsLeft(site: VolumeSite, { mountId }: VolumeReady): Promise<boolean> {
  if (site.top.mountId !== mountId) return false;
  return !(await layersAt(site.place, site.top)).at(-1)?.deleted;
}

async function runPlugin(
  workspace: Workspace & { devices: Devices },
  work: Work,
  site: VolumeSite,
  operation: SetUpOperation<StagedDevice>,
): Promise<VolumeReady> {
  const { plugin, spec } = work;
  const { namespace, path } = site.place;

  // An embedder's plugin may mount and unmount by itself, which `site.top` would not show.
  const isBuiltIn = workspace.plugins.isBuiltIn(plugin);
  const helper =
    <Parameters extends unknown[]>(action: (...parameters: Parameters) => Promise<void>) =>
    async (...parameters: Parameters): Promise<void> => {
      if (!isBuiltIn) await lookAgain(site);
      await action(...parameters);
    };
  const context: SetUpContext = {
    path,
    site,
    pod: work.pod,
    podUid: work.pod.metadata.uid,
    volumeName: work.source.name,
    readOnly: work.readOnly,
    dependencies: operation.dependencies,
    mounter: workspace.mounter,
    signal: operation.signal,
    mountTmpfs: helper((options) => ensureTmpfs(site, options)),
    bind: helper(async (from) => {
      const source = Place.at(namespace, checkPath(from, 'source'));
      // So that a wait names the path, and a missing source unmounts nothing.
      await lookAtSource(site, source, [steps.stat()]);
      await ensureBind(site, source);
    }),
    bindDevice: helper(() => workspace.devices.bind(site, operation.staged)),
    writeFiles: helper((files) => writeFiles(site, files)),
    makeDirectory: helper((directory, options) =>
      makeDirectory(site, Object.values(operation.dependencies), directory, options?.mode),
    ),
  };
  const result: Partial<VolumeReady> | undefined = await plugin.setUp(spec, context);
  const ready = { path: result?.path ?? path, refreshInMs: result?.refreshInMs };
  if (typeof ready.path !== 'string' || !ready.path.startsWith('/')) {
    const message = `the plugin ${plugin.name} gave a path that is not absolute`;
    throw failure('InvalidPlugin', message);
  }
  if (!isBuiltIn) await lookAgain(site);
  const stale = isBuiltIn ? result?.stale : undefined;
  return { ...ready, stale, mountId: site.top.mountId, isCovered: site.isCovered };
}

export async function setUpVolume(
  workspace: Workspace & { devices: Devices },
  work: Work,
  site: VolumeSite,
  operation: SetUpOperation<StagedDevice>,
): Promise<{ ready: VolumeReady; mounts: WatchedMount[] }> {
  const { unchanged, starting } = operation;
  const { namespace, path } = site.place;
  const hadSubPaths = await prepare(site, work);
  for (const warning of manifestWarnings(work.source, work.pod, operation.staged !== undefined)) {
    const message = `volume "${work.source.name}": ${warning}`;
    if (!site.isRepair) site.notify({ type: 'Warning', reason: 'DoubtfulManifest', message });
  }
  // A recheck comes at each start of a container, and must change nothing that the others have.
  const ready =
    unchanged && (await isAsLeft(site, unchanged))
      ? unchanged
      : await runPlugin(workspace, work, site, operation);
  site.isCovered = ready.isCovered ?? false;

  const subPaths = work.subPaths.map((each) =>
    starting.includes(each.container) ? { ...each, isDeferred: false } : each,
  );
  const mounts = site.top.isMountPoint ? [{ path, mountId: site.top.mountId }] : [];
  if (subPaths.length > 0 || hadSubPaths) {
    const contents = ready.path === path ? contentsOf(site) : Place.at(namespace, ready.path);
    mounts.push(...(await bindSubPaths(site, contents, subPaths)));
  }
  return { ready, mounts };
}
