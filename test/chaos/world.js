// The machine that the chaos run plays on: its data, its pods, and the faults that befall them.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import {
  bind,
  deadMount,
  detachIfKilled,
  disk,
  hungMount,
  mountTmpfs,
  mountsUnder,
  plantCanary,
  run,
  scratch,
  snapshot,
  umount,
} from '../support/index.js';
import { liveState } from '../support/live-state.js';
import { configMap, localClaim, pod, secret, volumes } from '../support/manager.js';

const DIRECTORIES = ['dir-0', 'dir-1'];
const IMAGES = ['image-0', 'image-1'];
/** The claims of the pod that outlives the others. Some of those join it on the first. */
const ANCHORED = ['joined', 'own'];
const FAULT_LIFE_MS = 600;

export class World {
  secretText = `secret-${randomBytes(12).toString('hex')}`;
  faults = {};
  #t;
  #random;
  #canaries = new Map();
  #lingering = new Set();
  #live;

  constructor(t, random) {
    this.#t = t;
    this.#random = random;
    this.data = scratch(t, { shared: true });
    // Private, since a mount stacked on a bind of a shared directory can rightly be stuck for good.
    this.foreign = `${scratch(t)}/foreign`;
    this.rootDisk = disk(t, {
      sizeMiB: 48,
      at: `${scratch(t, { shared: true })}/root`,
      mkfsArgs: ['-N', '8192'],
    });
    this.root = this.rootDisk.path;
    for (const path of [this.foreign, ...DIRECTORIES.map((name) => `${this.data}/${name}`)])
      this.guard(path);
    for (const name of ANCHORED) plantCanary(`${this.data}/${name}`);
    for (const name of IMAGES) {
      const seed = `${this.data}/${name}.seed`;
      this.guard(`${seed}/canary`);
      detachIfKilled(t, `${this.data}/${name}`);
      run('mkfs.ext4', ['-q', '-d', seed, `${this.data}/${name}`, '16M']);
    }
    t.teardown(() => this.loopDevices().forEach((device) => run('losetup', ['--detach', device])));
  }

  pick = (items) => items[Math.floor(this.#random() * items.length)];
  chance = (probability) => this.#random() < probability;

  /** Plants data that must survive. */
  guard(path) {
    this.#canaries.set(path, plantCanary(path));
  }

  unguard(path) {
    this.#canaries.delete(path);
  }

  checkCanaries() {
    for (const [path, planted] of this.#canaries)
      assert.deepEqual(snapshot(path), planted, `data lost in ${path}`);
  }

  /** Notes all that a running pod has at these paths, which nothing may change until a reboot. */
  watchLive(paths) {
    this.#live = { paths, state: liveState(paths) };
  }

  checkLive() {
    if (!this.#live) return;
    assert.deepEqual(liveState(this.#live.paths), this.#live.state);
    this.count('live pod compared');
  }

  checkImages() {
    for (const name of IMAGES) {
      const image = `${this.data}/${name}`;
      run('mount', ['-o', 'loop', image, `${image}.seed`]);
      this.checkCanaries();
      umount(`${image}.seed`);
    }
  }

  loopDevices() {
    const attachedTo = (name) =>
      run('losetup', ['--noheadings', '--output=NAME', '--associated', `${this.data}/${name}`]);
    return IMAGES.flatMap((name) => attachedTo(name).split('\n').filter(Boolean));
  }

  sharedObjects() {
    return [
      secret('s', { key: `${this.secretText}-${this.#random()}` }),
      configMap('c', { key: `${this.#random()}` }),
      secret('fixed', { a: this.secretText }),
      configMap('fixed', { a: 'text' }),
      ...[...DIRECTORIES, ...ANCHORED, ...IMAGES].flatMap((name) =>
        localClaim(name, `${this.data}/${name}`),
      ),
    ];
  }

  anchorPod() {
    const keys = { items: ['a', 'b'].map((key) => ({ key, path: `d/${key}` })), optional: true };
    const steady = [
      volumes.disk(),
      volumes.memory(),
      ...ANCHORED.map((name) => volumes.claim(name, name)),
      { name: 'fixed-secret', secret: { secretName: 'fixed', ...keys } },
      { name: 'fixed-config', configMap: { name: 'fixed', ...keys } },
    ];
    const volumeMounts = steady.flatMap(({ name }) =>
      ['d', 'd/b'].map((subPath) => ({ name, mountPath: `/${name}/${subPath}`, subPath })),
    );
    return pod('anchor', [...steady, volumes.secret('s', 'rotated')], {
      securityContext: { fsGroup: 1111 },
      containers: [{ name: 'c', volumeMounts }],
    });
  }

  randomPod(name) {
    const chosen = [
      volumes.disk(),
      ...[volumes.memory(), volumes.secret('s'), volumes.configMap('c')].filter(() =>
        this.chance(0.7),
      ),
      ...(this.chance(0.5) ? [volumes.claim(this.pick(DIRECTORIES))] : []),
      ...(this.chance(0.1) ? [volumes.claim(this.pick(IMAGES), 'image')] : []),
    ];
    const subPaths = { disk: 'sub', secret: 'key', config: 'key', data: 'nested', image: 'canary' };
    const volumeMounts = chosen
      .filter((volume) => subPaths[volume.name] && this.chance(0.2))
      .map((volume) => ({
        name: volume.name,
        mountPath: `/${volume.name}`,
        subPath: subPaths[volume.name],
      }));
    // An fsGroup would rightly change the canaries in the other claims.
    const joins = !chosen.some((volume) => volume.persistentVolumeClaim) && this.chance(0.3);
    if (joins) chosen.push(volumes.claim('joined', 'joined'));
    const securityContext = joins ? { fsGroup: 2222 } : {};
    return pod(name, chosen, { securityContext, containers: [{ name: 'c', volumeMounts }] });
  }

  /** Does something bad to a pod that is ready, and that is not yet deleted. */
  afflict({ volumes: statuses }) {
    const paths = Object.fromEntries(statuses.map(({ name, path }) => [name, path]));
    // A mount on the anchor's directory would propagate to it, and count as a change.
    const any = this.pick(Object.values(paths).filter((path) => path !== paths.joined));
    const inside = `${this.pick([paths.disk, paths.memory ?? paths.disk])}/intruder`;
    const faults = {
      'unmounted from outside': () => umount(any, { lazy: true }),
      'bind inside': () => bind(this.foreign, inside),
      'bind on top': () => bind(this.foreign, any),
      'stacked tmpfs': () => mountTmpfs(mountTmpfs(any)),
      'symlink out': () => fs.symlinkSync(this.foreign, inside),
      held: () => {
        const fd = fs.openSync(any, 'r');
        this.#linger(() => fs.closeSync(fd));
      },
      'hung FUSE': () => this.#linger(hungMount(this.#t, inside).release, 3),
      'dead FUSE': () => deadMount(this.#t, inside),
    };
    const name = this.pick(Object.keys(faults));
    try {
      faults[name]();
      this.count(name);
    } catch {
      // Such as unmounting what is no mount, or making a directory on a full disk.
    }
  }

  fillDisk() {
    const filler = `${this.root}/lost+found/filler`;
    if (fs.existsSync(filler)) return;
    try {
      const fd = fs.openSync(filler, 'w');
      this.#linger(() => {
        fs.closeSync(fd);
        fs.rmSync(filler);
      });
      for (const size of [1 << 20, 1024])
        assert.throws(
          () => {
            for (;;) fs.writeSync(fd, Buffer.alloc(size));
          },
          { code: 'ENOSPC' },
        );
      this.count('full disk');
    } catch (error) {
      if (error.code !== 'ENOSPC') throw error;
    }
  }

  /** With the daemon down: every mount and loop device goes, and the directories stay. */
  reboot() {
    this.#live = undefined;
    this.endFaults();
    run('mount', ['--make-rprivate', this.root]);
    for (let left; (left = mountsUnder(this.root).slice(1)).length > 0;) {
      for (const { target } of left.toReversed())
        run('sh', ['-c', 'umount -cl "$0" 2>/dev/null; :', target]);
    }
    run('mount', ['--make-rshared', this.root]);
    run('sh', [
      '-c',
      'for d; do losetup -j "$d" -nO NAME | xargs -r losetup -d; done; :',
      'sh',
      ...IMAGES.map((name) => `${this.data}/${name}`),
    ]);
    assert.equal(
      run('sh', ['-c', 'grep -rlF "$0" "$1"; :', this.secretText, this.root]),
      '',
      'a secret is on disk',
    );
    this.count('reboot');
  }

  endFaults() {
    for (const end of this.#lingering) end();
  }

  count(name) {
    this.faults[name] = (this.faults[name] ?? 0) + 1;
  }

  #linger(release, factor = 1) {
    const end = () => this.#lingering.delete(end) && release();
    this.#lingering.add(end);
    setTimeout(end, this.#random() * FAULT_LIFE_MS * factor).unref();
  }
}
