/** What is in the way in one part of a pod. Each `next` is what to do if sweep can't help. Pure. */
import { groupBy } from '../../base/collections.js';
import { isWithin } from '../../base/paths.js';
import type { MountEntry } from '../../mount/table/entry.js';
import type { MountTable } from '../../mount/table/mount-table.js';
import type { Finding } from '../finding.js';
import { isStopped } from '../pod-state.js';
import { contentsOf, mountPointOf } from '../survey/directories.js';
import { withParents, type MountFaults } from '../survey/mounts.js';
import * as pods from './pod-facts.js';

export function faultFinding(
  stack: readonly MountEntry[],
  faults: MountFaults,
  where: string,
): Finding[] {
  const mount = stack.find(({ id }) => faults.has(id));
  if (!mount) return [];
  const path = mount.target;
  const subject = `The ${pods.describeMount(mount)} at ${where}`;
  if (faults.get(mount.id) === 'dead') {
    const cause = `${subject} is dead: its server has gone, and every call on it fails.`;
    const next = 'It will not recover. Delete the pods that use it, so that it is mounted afresh.';
    return [{ kind: 'DeadMount', path, cause, next }];
  }
  const cause =
    `${subject} is unresponsive: its server does not answer, and whatever touches it ` +
    'hangs. If the kubelet does, no new pod starts on this node.';
  const next = 'Restore its server, or delete the pods that use it.';
  return [{ kind: 'UnresponsiveMount', path, cause, next }];
}

export function stackFinding(
  table: MountTable,
  path: string,
  stack: readonly MountEntry[],
): Finding[] {
  const layers = 1 + Math.max(...stack.map((mount) => pods.layersBelow(table, mount)));
  if (layers === 1) return [];
  const cause =
    `${stack.length} mounts are stacked on one path, where there should be one.` +
    (stack.length > layers
      ? ' They multiply through mount propagation, doubling with each new one.'
      : '');
  const next =
    'Find what keeps mounting there: often a container that restarts with a Bidirectional ' +
    "mount of the kubelet's root.";
  return [{ kind: 'StackedMounts', path, cause, next }];
}

function foreignFinding(facts: pods.PodFacts, part: pods.Part, mount: MountEntry): Finding {
  const position = mount.target === part.path && part.kind === 'volume' ? 'on top of' : 'inside';
  const subject =
    `A ${pods.describeMount(mount)} is ${position} ${pods.describePart(part)}, ` +
    'and the kubelet did not put it there.';
  const isOnDisk = !part.mounts.some((each) => pods.isExpected(facts, part, each));
  const isEmptied = part.kind === 'volume' && contentsOf(part.volume) !== 'kept' && isOnDisk;
  const isAtRisk = isEmptied && !facts.faults.has(mount.id) && !mount.options.includes('ro');
  if (isAtRisk && !isStopped(facts.pod.state)) {
    return {
      kind: 'DataAtRisk',
      path: mount.target,
      cause: `${subject} When the pod ends, the kubelet will delete the files behind that mount.`,
      next: 'Unmount it before the pod is deleted, evicted or completes.',
    };
  }
  const harm = isAtRisk ? ', and deletes the files behind it each time that it tries' : '';
  return {
    kind: 'NestedMount',
    path: mount.target,
    cause: `${subject} The kubelet can't remove the directory while it is there${harm}.`,
    next: 'Unmount it before the pod is deleted.',
  };
}

function bareFilesFinding(facts: pods.PodFacts, part: pods.Part): Finding[] {
  if (part.kind !== 'volume' || !part.volume.hasBareFiles) return [];
  // Some inline drivers, and gitRepo, write files and mount nothing.
  const mountsNothing = part.volume.csiRecord?.isEphemeral || part.volume.plugin.endsWith('repo');
  if (mountsNothing && !isStopped(facts.pod.state)) return [];
  return [
    {
      kind: 'FilesUnderMountPoint',
      path: `${facts.place.path}/${mountPointOf(part.volume)}`,
      cause:
        `Nothing is mounted for ${pods.describePart(part)}, yet its mount point holds files. ` +
        "They are on the node's disk, not on the volume, and the kubelet won't remove them.",
      next: 'Copy out what the pod has written there, then delete the pod.',
    },
  ];
}

export function obstaclesIn(facts: pods.PodFacts, part: pods.Part): Finding[] {
  const { table, faults, pod } = facts;
  const obstacles = bareFilesFinding(facts, part);
  const where = pods.describePart(part);
  const reportedForeign: string[] = [];

  for (const [path, stack] of groupBy(part.mounts, ({ target }) => target)) {
    obstacles.push(...stackFinding(table, path, stack));

    const foreign = stack.find((mount) => !pods.isExpected(facts, part, mount));
    if (foreign && !reportedForeign.some((outer) => isWithin(path, outer))) {
      reportedForeign.push(path);
      // A volume's source may have mounts of its own, which matter only once it has to go.
      const isInOwn = withParents(table, foreign).some(
        (each) => part.mounts.includes(each) && pods.isExpected(facts, part, each),
      );
      const isFromSource =
        isInOwn && (part.kind !== 'volume' || contentsOf(part.volume) === 'kept');
      const isOnlyFaulty = faults.has(foreign.id) && path === part.path;
      if ((!isFromSource || isStopped(pod.state)) && !isOnlyFaulty) {
        obstacles.push(foreignFinding(facts, part, foreign));
      }
    }

    obstacles.push(...faultFinding(stack, faults, where));

    const holders = stack.flatMap(({ id }) => facts.holders.ofMounts.get(id) ?? []);
    if (holders.length > 0) {
      obstacles.push({
        kind: 'BusyMount',
        path,
        cause: `The mount at ${where} is busy, so the kubelet can't unmount it.`,
        holders,
        next: 'Stop the holder, or have it let go.',
      });
    }
  }

  const [subPath] = part.kind === 'subPaths' ? part.mounts : [];
  if (subPath && isLeftover(facts)) {
    obstacles.push({
      kind: 'LeftoverSubPath',
      path: subPath.target,
      cause:
        `A ${pods.describeMount(subPath)} is left over from ${where}. ` +
        "Deleting the pod's directory by hand would delete the volume's data through it.",
      next: 'Unmount it. Do not use rm -r, even with --one-file-system.',
    });
  }
  return obstacles;
}

function isLeftover({ pod, directory, processes }: pods.PodFacts): boolean {
  // A subPath of a hostPath has no volume directory, but then its pod has a process.
  const hasLostVolumes = directory.volumes.length === 0 && processes.length === 0;
  return isStopped(pod.state) || (pod.state === 'unknown' && hasLostVolumes);
}
