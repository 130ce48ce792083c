import type { Holder } from '../../base/holder.js';
import type { MountNamespace } from '../namespace.js';
import { step } from '../steps.js';

export interface HolderReport {
  holders: Holder[];
  /** False if some processes could not be seen, so that there may be more. */
  complete: boolean;
}

/** A holder whose process is yet to be looked up. */
export type UnnamedHolder = Omit<Holder, 'command'> & { command?: string };

// systemd's slices spell a uid with underscores. A static pod's is a hash with no separator.
const POD = /[/-]pod([\da-f]{8}(?:[-_]?[\da-f]{4}){3}[-_]?[\da-f]{12})(?=\.slice|[/:]|$)/gm;
const CONTAINER = /[/:-]([\da-f]{64})(?=\.scope|\/|$)/gm;

/** Reads /proc/PID/cgroup. Where a node itself runs in a container, the innermost counts. */
export function workloadOf(cgroups: string): Pick<Holder, 'podUid' | 'containerId'> {
  const podUid = [...cgroups.matchAll(POD)].at(-1)?.[1]?.replaceAll('_', '-');
  const containerId = [...cgroups.matchAll(CONTAINER)].at(-1)?.[1];
  return { ...(podUid && { podUid }), ...(containerId && { containerId }) };
}

/** One holder for each process and way of holding. A process that has ended is left out. */
export async function nameHolders(
  namespace: MountNamespace,
  holders: UnnamedHolder[],
): Promise<Holder[]> {
  const distinct = new Map<string, UnnamedHolder>();
  for (const holder of holders.toSorted((a, b) => a.pid - b.pid)) {
    const key = `${holder.pid} ${holder.how} ${holder.command}`;
    if (!distinct.has(key)) distinct.set(key, holder);
  }
  if (distinct.size === 0) return [];
  const chosen = [...distinct.values()];
  const processes = await namespace.run(
    chosen.map(({ pid }) =>
      step<{ command: string; cgroups: string } | null>('describeProcess', pid),
    ),
  );
  return chosen.flatMap(({ pid, command, ...rest }, i) => {
    if (command !== undefined) return { pid, command, ...rest };
    const found = processes[i];
    return found ? { pid, command: found.command, ...rest, ...workloadOf(found.cgroups) } : [];
  });
}

const MAX_NAMED = 3;

/** One short phrase for messages, such as "sleep (pid 12, open file)". */
export function describeHolders(holders: readonly Holder[]): string {
  const named = holders.slice(0, MAX_NAMED).map(({ pid, command, how, unconfirmed }) => {
    return `${unconfirmed ? 'perhaps ' : ''}${command} (${pid ? `pid ${pid}, ` : ''}${how})`;
  });
  const rest = holders.length - named.length;
  if (named.length === 0) return 'no process that can be seen';
  return rest > 0 ? `${named.join(', ')} and ${rest} more` : named.join(', ');
}
