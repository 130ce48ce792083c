/** Devices that are staged under plugins/, to be bound into pods. */
import { below, isWithin, split } from '../../mount/paths.js';
import type { MountEntry } from '../../mount/table/entry.js';
import type { MountTable } from '../../mount/table/mount-table.js';
import { groupBy } from '../collections.js';
import type { Case, Finding } from '../finding.js';
import type { KubeletRoot } from '../kubelet-root.js';
import type { PodList } from '../pods/pod-list.js';
import { listIfThere, statIfThere } from '../survey/directories.js';
import { findAilments, hostOf, mountsBelow } from '../survey/mounts.js';
import { describeMount, layersBelow } from './pod-facts.js';
import { OVERRIDE_FLAG } from './remedies.js';
import { ailmentSymptom, stackSymptom, type Symptom } from './symptoms.js';

// CSI's, in both its layouts, and the in-tree plugins'. Raw block devices are not filesystems.
const STAGING =
  /^kubernetes\.io\/(csi\/[^/]+\/[^/]+\/globalmount$|(?!csi\/)[^/]+\/(?!volumeDevices\/).)/;

export interface StagingInput {
  root: KubeletRoot;
  table: MountTable;
  list: PodList;
  probeTimeoutMs: number;
  overridesDrivers: boolean;
  /** Only the mount at this path. */
  only?: string | undefined;
}

const asFinding = ({ byHand, ...rest }: Symptom, next = byHand): Finding => ({ ...rest, next });

function isUsed({ root, table }: StagingInput, staged: MountEntry): boolean {
  return table
    .ofDevice(staged)
    .some((each) => isWithin(each.target, root.pods.path) && isWithin(each.root, staged.root));
}

/** Between staging a volume and binding it, the kubelet would bind the bare directory. */
function awaitsVolume({ pods }: PodList): string | undefined {
  const pending = [...pods.values()].find(
    (pod) => pod.hasClaims && pod.deletedMs === undefined && (pod.phase ?? 'Pending') === 'Pending',
  );
  return pending && `${pending.namespace}/${pending.name}`;
}

export async function stagingCases(input: StagingInput): Promise<Case[]> {
  const { root, table, only } = input;
  const { plugins } = root;
  const mounts = mountsBelow(table, await hostOf(plugins, table), only ?? plugins.path).filter(
    ({ target }) => STAGING.test(below(plugins.path, target)),
  );
  const ailments = await findAilments(plugins, table, mounts, input.probeTimeoutMs);
  const cases: Case[] = [];

  for (const [path, stack] of groupBy(mounts, ({ target }) => target)) {
    const [first] = stack;
    if (!first || mounts.some(({ target }) => target !== path && isWithin(path, target))) continue;
    const result: Case = { path, findings: [], actions: [], spared: [], ageMs: 0 };
    const isIdle = !stack.some((mount) => isUsed(input, mount));
    const ailing = stack.find(({ id }) => ailments.has(id));
    const ailment = ailing && ailments.get(ailing.id);
    const layers = 1 + Math.max(...stack.map((mount) => layersBelow(table, mount)));
    if (layers > 1) result.findings.push(asFinding(stackSymptom(path, stack.length, layers)));
    const sweep = 'Run `mountwarden sweep --apply`, which unmounts it.';
    if (ailment) {
      const symptom = ailmentSymptom(ailing, ailment, 'a staging directory');
      result.findings.push(asFinding(symptom, isIdle ? sweep : undefined));
    }

    if (isIdle) {
      result.findings.push({
        kind: 'UnusedStagingMount',
        path,
        cause:
          `The ${describeMount(first)} is staged here, but no pod has it bound. ` +
          "While it is mounted, the volume can't safely move to another node.",
        next: ailment
          ? sweep
          : 'If no pod is starting or stopping, check the driver. To go ahead without it, run ' +
            `\`mountwarden sweep --apply ${OVERRIDE_FLAG}\`.`,
      });
      const relative = below(plugins.path, path);
      const [parent] = await plugins.run([statIfThere(split(relative).parent)]);
      result.ageMs = parent ? Math.max(0, input.list.takenMs - parent.modifiedMs) : 0;
      const waiting = awaitsVolume(input.list);
      if (!ailment && !input.overridesDrivers) {
        result.spared.push(`it is healthy, and left to its driver without ${OVERRIDE_FLAG}`);
      } else if (waiting) {
        result.spared.push(`pod ${waiting} is starting, and may be about to use it`);
      } else {
        const place = plugins.child(relative);
        result.actions.push({
          verb: 'remove',
          site: { place, boundary: place, contents: 'kept' },
          effect: 'the volume is untouched, and any files under the mount go to quarantine',
          hung: stack.filter(({ id }) => ailments.get(id) === 'unresponsive'),
          neverDetaches: true,
        });
      }
    }
    if (result.findings.length > 0) cases.push(result);
  }
  return cases;
}

/** CSI staging directories with no mount on them, and whether each holds files. */
export async function bareStagingDirectories({
  plugins,
}: KubeletRoot): Promise<{ path: string; hasFiles: boolean }[]> {
  const listAll = async (paths: string[], limit?: number) =>
    plugins.run(paths.map((path) => listIfThere(path, limit))).catch(() => []);
  const descend = async (paths: string[]): Promise<string[]> => {
    const lists = await listAll(paths);
    return paths.flatMap((path, index) => lists[index]?.map((name) => `${path}/${name}`) ?? []);
  };
  const kinds = await descend(['kubernetes.io']);
  const csi = await descend(await descend(kinds.filter((path) => path.endsWith('/csi'))));
  const inTree = await descend(kinds.map((path) => `${path}/mounts`));
  const paths = [
    ...csi.map((path) => `${path}/globalmount`),
    // EBS nests its volumes below aws/ and a zone.
    ...inTree.filter((path) => !path.endsWith('/aws')),
  ];
  const lists = await listAll(paths, 1);
  return paths.flatMap((path, index) => {
    const names = lists[index];
    return names ? { path: `${plugins.path}/${path}`, hasFiles: names.length > 0 } : [];
  });
}

export function bareStagingCase(path: string): Case {
  const finding: Finding = {
    kind: 'FilesUnderMountPoint',
    path,
    cause:
      'Nothing is mounted at this staging directory, yet it holds files. ' +
      "A pod has written to the node's disk in place of its volume, or still does.",
    next: 'Stop the pods that use the volume, then move the files to where they belong.',
  };
  return { path, findings: [finding], actions: [], spared: [], ageMs: 0 };
}
