import type { DeviceNumber } from '../block-steps.js';
import { ByPath } from './by-path.js';
import { deviceOf, type MountEntry } from './entry.js';

const isBind = ({ root }: MountEntry): boolean => root !== '/';

/** Mount entries, arranged for lookup. It knows nothing of the kernel. */
export class MountTable {
  readonly #byTarget: ByPath;
  readonly #byId = new Map<number, MountEntry>();
  // Most tables are never asked by filesystem, so these are made at the first such question.
  #byDevice: Map<number, Set<MountEntry>> | undefined;
  #binds: ByPath | undefined;

  constructor(entries: Iterable<MountEntry> = []) {
    const all = [...entries];
    for (const entry of all) this.#byId.set(entry.id, entry);
    this.#byTarget = new ByPath('target', all);
  }

  get entries(): readonly MountEntry[] {
    return this.#byTarget.entries;
  }

  byId(id: number): MountEntry | undefined {
    return this.#byId.get(id);
  }

  parentOf(entry: MountEntry): MountEntry | undefined {
    return entry.parentId === entry.id ? undefined : this.#byId.get(entry.parentId);
  }

  /** Every mount of one filesystem. */
  ofDevice(device: DeviceNumber): MountEntry[] {
    return [...(this.#devices().get(deviceOf(device)) ?? [])];
  }

  hasDevice(device: DeviceNumber): boolean {
    return this.#devices().has(deviceOf(device));
  }

  /** The mounts of a directory, given by its path within its filesystem, and of all below it. */
  bindsOf(directory: DeviceNumber & { root: string }): MountEntry[] {
    if (directory.root === '/') return this.ofDevice(directory);
    this.#binds ??= new ByPath('root', this.entries.filter(isBind));
    return this.#binds
      .under(directory.root)
      .filter((bind) => deviceOf(bind) === deviceOf(directory));
  }

  /** The mounts whose target is exactly `path`: stacked ones and hidden copies too. */
  at(path: string): MountEntry[] {
    return this.#byTarget.at(path);
  }

  /** The mounts at `path` and below it, each after those above it. */
  under(path: string): MountEntry[] {
    return this.#byTarget.under(path);
  }

  add(entry: MountEntry): void {
    this.#byTarget.add(entry);
    this.#byId.set(entry.id, entry);
    if (isBind(entry)) this.#binds?.add(entry);
    if (this.#byDevice) addByDevice(this.#byDevice, entry);
  }

  remove(entry: MountEntry): void {
    if (!this.#byTarget.remove(entry)) return;
    // The kernel may have given its id to a newer mount already.
    if (this.#byId.get(entry.id) === entry) this.#byId.delete(entry.id);
    if (isBind(entry)) this.#binds?.remove(entry);
    const siblings = this.#byDevice?.get(deviceOf(entry));
    siblings?.delete(entry);
    if (siblings?.size === 0) this.#byDevice?.delete(deviceOf(entry));
  }

  #devices(): Map<number, Set<MountEntry>> {
    if (this.#byDevice) return this.#byDevice;
    this.#byDevice = new Map();
    for (const entry of this.#byId.values()) addByDevice(this.#byDevice, entry);
    return this.#byDevice;
  }
}

function addByDevice(byDevice: Map<number, Set<MountEntry>>, entry: MountEntry): void {
  byDevice.set(
    deviceOf(entry),
    (byDevice.get(deviceOf(entry)) ?? new Set<MountEntry>()).add(entry),
  );
}
