// A mount table like that of a busy node, made by the C program and not by a contender.
import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { mountsUnder, scratch } from '../../../test/support/index.js';
import { uidOf } from './pods.js';
import { startFloor } from './peers.js';

export const TABLE_SIZES = [100, 1000, 10_000];
export const withMounts = (size) => `${size.toLocaleString('en')} mounts`;

const MOUNTS_PER_POD = 4;

export async function createTable(bench) {
  // As deep as /var/lib/kubelet.
  const root = scratch(bench);
  const floor = await startFloor(bench);
  let volumeCount = 0;

  /** A path that is not there yet, in a directory that is. */
  function newPath(uid = uidOf(Math.floor(volumeCount / MOUNTS_PER_POD))) {
    const path = `${root}/pods/${uid}/volumes/kubernetes.io~projected/kube-api-access-${volumeCount++}`;
    mkdirSync(dirname(path), { recursive: true });
    return path;
  }

  function newDirectory(uid) {
    const path = newPath(uid);
    mkdirSync(path);
    return path;
  }

  function newTmpfs() {
    const path = newPath();
    floor(['mount'], [path]);
    return path;
  }

  function bind(source, target) {
    floor(['bind'], [`${source}\v${target}`]);
    return target;
  }

  /** Gives a function that binds and unbinds `target` in turn, and tells how many binds that leaves. */
  function toggler(source, target) {
    let isBound = false;
    return () => {
      if (isBound) floor(['unmount'], [target]);
      else bind(source, target);
      isBound = !isBound;
      return Number(isBound);
    };
  }

  /** The machine's own mounts count. Gives the size, which is greater if they already exceed it. */
  function growTo(size) {
    const paths = Array.from({ length: size - mountsUnder('/').length }, () => newPath());
    if (paths.length > 0) floor(['mount'], paths);
    return mountsUnder('/').length;
  }

  return { root, newPath, newDirectory, newTmpfs, bind, toggler, growTo };
}
