import { createMounter } from '../../mount/mounter.js';
import type { MountEntry } from '../../mount/table/entry.js';
import { EXIT } from '../exit.js';
import { complain, printJson, printTable, printable } from '../output.js';
import { QUERY_TIMEOUT_MS, checkAbsolute, type QueryOptions } from './check.js';

/** As findmnt shows a bind. */
function sourceOf({ source, root, deleted }: MountEntry): string {
  return root === '/' && !deleted ? source : `${source}[${root}${deleted ? ' (deleted)' : ''}]`;
}

export async function mounts(under: string | undefined, options: QueryOptions): Promise<number> {
  if (under !== undefined) checkAbsolute(under, options);
  const { mountNamespace, timeout: timeoutMs = QUERY_TIMEOUT_MS } = options;
  const entries = await createMounter({ mountNamespace }).listMounts({ under, timeoutMs });
  if (options.json) printJson(entries);
  else if (entries.length === 0)
    complain(`nothing is mounted at or below ${printable(under ?? '/')}`);
  else {
    printTable(
      ['TARGET', 'TYPE', 'PROPAGATION', 'OPTIONS', 'SOURCE'],
      entries.map((entry) => [
        entry.target,
        entry.type,
        entry.propagation.join(',') || 'private',
        entry.options.join(','),
        sourceOf(entry),
      ]),
    );
  }
  return EXIT.done;
}

export async function holders(path: string, options: QueryOptions): Promise<number> {
  checkAbsolute(path, options);
  const { mountNamespace, timeout: timeoutMs = QUERY_TIMEOUT_MS } = options;
  const found = await createMounter({ mountNamespace }).findHolders(path, { timeoutMs });
  const report = { ...found, holders: found.holders.filter(({ pid }) => pid !== process.pid) };
  if (options.json) {
    printJson(report);
    return EXIT.done;
  }
  if (report.holders.length === 0) complain(`no holder of ${printable(path)} was found`);
  else {
    printTable(
      ['PID', 'COMMAND', 'HOW', 'POD', 'CONTAINER', 'PATH'],
      report.holders.map((holder) => [
        holder.pid || '-',
        holder.command,
        holder.unconfirmed ? `${holder.how} (unconfirmed)` : holder.how,
        holder.podUid,
        holder.containerId?.slice(0, 12),
        holder.path,
      ]),
    );
  }
  if (!report.complete) {
    complain(
      "there may be more: some processes can't be seen. Run as root, in the host's PID namespace",
    );
  }
  return EXIT.done;
}
