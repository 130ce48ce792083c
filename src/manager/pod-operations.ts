import { ignoring } from '../mount/errors.js';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import type { OperationContext, PodOperations, SetUpOperation } from '../reconciler/ports.js';
import * as layout from '../spec/layout.js';
import { POD_RECORD_FORMAT, type PodRecord } from '../store/pod-record.js';
import { writeRecord } from '../store/record.js';
import { podSite, removeIfBare, subPathSite, volumeSite } from '../teardown/pod-directory.js';
import type { Site } from '../teardown/site.js';
import { tearDown, tearDownVolume } from '../teardown/tear-down.js';
import { wipeSecrets } from '../teardown/wipe-secrets.js';
import type { Claims } from './claims.js';
import type { Devices, StagedDevice, StageRequest } from './devices.js';
import type { WatchedMount } from './drift.js';
import type { Work } from './resolve.js';
import { setUpVolume, siteFor } from './set-up.js';
import { orThrow, policyFor, type Workspace } from './workspace.js';

interface Collaborators extends Workspace {
  claims: Claims;
  devices: Devices;
  onDrift(uid: string, volume: layout.VolumeLocation, message: string): void;
}

/** What the reconciler has done to pod directories and their volumes. */
export class NodePodOperations implements PodOperations<Work, StageRequest, StagedDevice> {
  readonly #with: Collaborators;

  constructor(collaborators: Collaborators) {
    this.#with = collaborators;
  }

  recordPod(uid: string, record: PodRecord): Promise<void> {
    // No fsync: after a power cut the mounts have gone too, and a pod is claimed without a record.
    const options = { durable: false, directoryMode: this.#with.parentMode };
    return writeRecord(POD_RECORD_FORMAT, this.#pod(uid).child(layout.POD_RECORD), record, options);
  }

  async markDeleted(uid: string): Promise<void> {
    const pod = this.#pod(uid);
    const rename = steps.rename(layout.POD_RECORD, layout.DELETED_POD_RECORD);
    const mark = steps.writeFile(layout.DELETED_POD_RECORD, new Uint8Array(), { mode: 0o600 });
    const durably = (step: steps.Step) => pod.run([step, steps.sync()]).catch(ignoring('ENOENT'));
    // It may have no record, or the mark of an attempt whose sync failed, or no directory any more.
    if ((await durably(rename)) || (await durably(steps.tolerating(mark, 'EEXIST')))) return;
    await pod.parent.run([steps.sync()]);
  }

  async removePod(uid: string, context: OperationContext): Promise<void> {
    const pod = this.#pod(uid);
    if (await removeIfBare(pod)) return;
    await orThrow(tearDown(podSite(pod), policyFor(this.#with.root, context)));
  }

  async deviceOf(work: Work, context: OperationContext) {
    const { plugin, spec, source } = work;
    // Data may land on a volume only once no restart can give its claim another.
    if (source.persistentVolume) await this.#with.claims.flush(source.persistentVolume);
    if (!plugin.device) return undefined;
    const site = siteFor(this.#with, work, context, { isRepair: false });
    const device = await plugin.device(spec, { mounter: this.#with.mounter, site });
    return device && { plugin: plugin.name, id: device.id, request: { device, work } };
  }

  async setUp(work: Work, operation: SetUpOperation<StagedDevice>) {
    const { uid } = work.pod.metadata;
    const { location } = work;
    const site = siteFor(this.#with, work, operation, { isRepair: operation.isRepair });

    this.#with.drift.forget(site.place.path);
    const { ready, mounts } = await setUpVolume(this.#with, work, site, operation);
    const hasOwnTmpfs =
      this.#with.plugins.isBuiltIn(work.plugin) &&
      work.plugin.contents !== 'kept' &&
      !site.isCovered;
    for (const mount of mounts) mount.isOwnTmpfs = hasOwnTmpfs && mount.path === site.place.path;
    await this.#watch(site.place.path, mounts, uid, location);
    return ready;
  }

  async wipeSecrets(uid: string, location: layout.VolumeLocation): Promise<void> {
    await wipeSecrets(this.#siteOf(uid, location, false));
  }

  async tearDown(
    uid: string,
    location: layout.VolumeLocation,
    context: OperationContext & { readonly isWholePod: boolean },
  ): Promise<void> {
    const { root, plugins, mounter, drift } = this.#with;
    const site = this.#siteOf(uid, location, context.isWholePod);
    const { path } = site.place;
    const plugin = plugins.named(location.plugin);
    if (plugin?.tearDown) {
      site.afterUnmount = async () =>
        plugin.tearDown?.({ path, podUid: uid, mounter, signal: context.signal });
    }
    const subPaths = subPathSite(site.boundary, location.directory);
    subPaths.clearsCovers = subPaths.prunesParents = context.isWholePod;
    await orThrow(tearDownVolume(site, subPaths, drift.forget(path), policyFor(root, context)));
  }

  #siteOf(uid: string, location: layout.VolumeLocation, isWholePod: boolean): Site {
    const plugin = this.#with.plugins.named(location.plugin);
    const ownSource = layout.tmpfsSourceOf(uid, location.directory);
    const base = volumeSite(this.#pod(uid), location, plugin?.contents ?? 'kept');
    return {
      waitsForContainers: plugin?.contents === 'disposable' && !plugin.isRegenerable,
      isOwn: ({ target, type, root, source }) =>
        target === base.place.path && type === 'tmpfs' && root === '/' && source === ownSource,
      clearsCovers: isWholePod,
      prunesParents: isWholePod,
      ...base,
    };
  }

  /** Apart from `setUp`, so that the callback, which lives long, holds on to nothing of that. */
  #watch(
    owner: string,
    mounts: WatchedMount[],
    uid: string,
    location: layout.VolumeLocation,
  ): Promise<void> {
    return this.#with.drift.watch(owner, mounts, (path) => {
      this.#with.onDrift(uid, location, `something else unmounted ${path}`);
    });
  }

  #pod(uid: string): Place {
    return this.#with.root.child(layout.podPath(uid));
  }
}
