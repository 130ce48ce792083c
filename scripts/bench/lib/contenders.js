// Every mounter behind one interface, that of lib/peers.js: `contender(operations, paths)` gives,
// for each path, the `{ micros, answer }` of each operation.
import * as mountwarden from 'mountwarden';
import { execMounter } from '../peers/exec-mounter.js';
import { EXEC, FLOOR, KUBERNETES, MOBY, OURS } from './names.js';
import { GO_ABSENT, startFloor, startGoPeers } from './peers.js';

const operationsOf = (mounter) => ({
  check: mounter.isMountPointSync ?? mounter.isMountPoint,
  list: () => mounter.listMounts(),
  under: (under) => mounter.listMounts({ under }),
  refs: (path) => mounter.mountRefs(path),
  mount: (target) =>
    mounter.mount({ source: 'tmpfs', target, type: 'tmpfs', options: ['X-mount.mkdir=750'] }),
  cleanup: (path) => mounter.cleanupMountPoint(path),
});

function inProcess(mounter) {
  const operations = operationsOf(mounter);
  return async (names, paths) => {
    const results = [];
    for (const path of paths) {
      const row = [];
      for (const name of names) {
        const operation = operations[name];
        const start = performance.now();
        let result = operation(path);
        if (result instanceof Promise) result = await result;
        const micros = (performance.now() - start) * 1000;
        row.push({ micros, answer: Array.isArray(result) ? result.length : Number(result ?? 0) });
      }
      results.push(row);
    }
    return results;
  };
}

export async function startContenders(bench) {
  const go = await startGoPeers(bench);
  if (!go) bench.note(GO_ABSENT);
  return {
    [OURS]: inProcess(mountwarden),
    [FLOOR]: await startFloor(bench),
    ...(go && { [MOBY]: go.moby, [KUBERNETES]: go.kubernetes }),
    [EXEC]: inProcess(execMounter),
  };
}
