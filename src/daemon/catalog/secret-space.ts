import { ignoring } from '../../base/errors.js';
import type { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';
import { mountTmpfs } from '../../mount/tmpfs.js';
import { unmountOne } from '../../mount/unmount/one.js';

const SOURCE = 'mountwarden:secrets';
const OPTIONS = ['nosuid', 'nodev', 'noexec', 'mode=0700'];

/** The tmpfs that holds applied Secrets. It outlives the daemon, and is there only while needed. */
export class SecretSpace {
  readonly #mountPoint: Place;

  constructor(mountPoint: Place) {
    this.#mountPoint = mountPoint;
  }

  /** Undefined if it is not mounted. Each batch on the result checks that it still is. */
  async find(): Promise<Place | undefined> {
    const mountId = await this.#mountId();
    return mountId === undefined ? undefined : this.#inside(mountId);
  }

  async ensure(): Promise<Place> {
    const found = await this.find();
    if (found) return found;
    await this.#mountPoint.run([], { create: 0o700 });
    return this.#inside((await mountTmpfs(this.#mountPoint, SOURCE, OPTIONS)).mountId);
  }

  async releaseIfEmpty(): Promise<void> {
    const mountId = await this.#mountId();
    if (mountId === undefined) return;
    const [names] = await this.#inside(mountId).run([steps.list('', 1)]);
    if (names.length === 0) await unmountOne(this.#mountPoint, mountId);
  }

  #inside(mountId: number): Place {
    return this.#mountPoint.mounted(mountId).checking(steps.expectTmpfs);
  }

  async #mountId(): Promise<number | undefined> {
    const { parent, name, namespace, path } = this.#mountPoint;
    const [top] = (await parent.run([steps.locate(name)]).catch(ignoring('ENOENT'))) ?? [];
    if (!top?.isMountPoint) return undefined;
    const entry = (await namespace.index.current()).byId(top.mountId);
    if (entry?.type === 'tmpfs' && entry.source === SOURCE) return top.mountId;
    throw new Error(`something else is mounted on ${path}, where secrets are kept`);
  }
}
