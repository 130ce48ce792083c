import type { DaemonStatus } from '../../daemon/protocol.js';
import type { PodStatus } from '../../manager/status.js';
import { Client } from '../client.js';
import type { RootOptions } from '../define.js';
import { EXIT, UsageError } from '../exit.js';
import { complain, print, printJson, printTable, printable } from '../output.js';
import { runtimeArguments } from '../runtime-arguments.js';
import { labelOf, printDevices, printVolumes, waitsOf } from '../status-view.js';

export interface StatusOptions extends RootOptions {
  namespace?: string | undefined;
  json?: boolean | undefined;
  args?: 'podman' | 'docker' | undefined;
  container?: string | undefined;
}

/** A bare name means the default namespace, or else the only one that has it. */
function findPod(pods: PodStatus[], wanted: string): PodStatus {
  const exact = pods.filter(
    (pod) => [pod.uid, labelOf(pod)].includes(wanted) || labelOf(pod) === `default/${wanted}`,
  );
  const found = exact.length > 0 ? exact : pods.filter(({ name }) => name === wanted);
  const labels = [...new Set(found.map(labelOf))];
  if (labels.length > 1) throw new UsageError(`${wanted} could be ${labels.join(' or ')}`);
  const pod = found.find(({ phase }) => phase !== 'terminating') ?? found[0];
  if (!pod) throw new Error(`there is no pod ${wanted}`);
  return pod;
}

function printArguments(
  pod: PodStatus,
  runtime: 'podman' | 'docker',
  name: string | undefined,
): void {
  // A runtime would bind the bare directory, and the container would write past the volume.
  if (pod.phase !== 'ready') {
    throw new Error(
      [
        `${labelOf(pod)} is ${pod.phase}`,
        ...waitsOf({ pods: [pod], devices: [] }).map(printable),
      ].join('\n'),
    );
  }
  const [container, another] = pod.containers.filter((each) =>
    name === undefined ? each.kind === 'container' : each.name === name,
  );
  if (!container || another) {
    const names = pod.containers.map((each) => each.name).join(', ');
    throw new UsageError(
      names
        ? `choose a container with -c: ${names}`
        : `${labelOf(pod)} has no containers, so nothing says where its volumes go`,
    );
  }
  print(runtimeArguments(container, runtime));
}

function printSection(title: string, lines: string[]): void {
  if (lines.length > 0) print('', title, ...lines.map((line) => `  ${printable(line)}`));
}

function printPod(pod: PodStatus): void {
  printVolumes([pod]);
  const rows = pod.containers.flatMap(({ name, mounts, devices }) => [
    ...mounts.map(({ destination, options, source }) => [
      name,
      destination,
      options.includes('ro') ? 'ro' : 'rw',
      source,
    ]),
    ...devices.map(({ path, source }) => [name, path, 'device', source]),
  ]);
  if (rows.length > 0) {
    print('');
    printTable(['CONTAINER', 'AT', 'MODE', 'SOURCE'], rows);
  }
  printSection('Waiting:', waitsOf({ pods: [pod], devices: [] }));
}

export async function status(wanted: string | undefined, options: StatusOptions): Promise<number> {
  if (options.args && wanted === undefined) throw new UsageError('--args needs a pod');
  const all = await (await Client.connect(options)).call<DaemonStatus>('GET', '/v1/status');
  const pods = all.pods.filter(({ namespace }) => namespace === (options.namespace ?? namespace));
  if (wanted !== undefined) {
    const pod = findPod(pods, wanted);
    if (options.args) printArguments(pod, options.args, options.container);
    else if (options.json) printJson(pod);
    else printPod(pod);
  } else if (options.json) printJson({ ...all, pods });
  else {
    if (pods.length > 0) printVolumes(pods);
    else complain('there are no pods');
    printDevices(all.devices);
    printSection('Waiting:', waitsOf({ ...all, pods }));
    const title = all.isComplete
      ? 'Problems:'
      : 'Problems, which hold back the removal of orphans:';
    printSection(
      title,
      all.problems.flatMap((problem) => problem.split('\n')),
    );
  }
  return EXIT.done;
}
