import { hasCode, ignoring, messageOf } from '../../mount/errors.js';
import { Namespace } from '../../mount/namespace.js';
import type { Place } from '../../mount/place.js';
import { QUARANTINE } from '../../spec/layout.js';
import { visitRoot } from '../../store/root.js';
import { listQuarantine, purgeQuarantined } from '../../teardown/quarantine.js';
import type { RootOptions } from '../define.js';
import { formatDuration } from '../../service/duration.js';
import { EXIT, UsageError } from '../exit.js';
import { complain, print, printJson, printTable, printable } from '../output.js';

export interface PurgeOptions extends RootOptions {
  olderThan?: number | undefined;
}

/** It takes no lock, so it works beside a running daemon. */
async function openQuarantine({ root, mountNamespace }: RootOptions): Promise<Place> {
  const namespace = Namespace.acquire(mountNamespace);
  try {
    return (await visitRoot(namespace, root)).place.child(QUARANTINE);
  } catch (error) {
    throw hasCode(error, 'ENOENT') ? new UsageError(`the root ${root} does not exist`) : error;
  }
}

const ageOf = (time: string | undefined): number => Date.now() - Date.parse(time ?? '');

export async function list(options: RootOptions & { json?: boolean }): Promise<number> {
  const entries = await listQuarantine(await openQuarantine(options));
  if (options.json) printJson(entries);
  else if (entries.length === 0) complain('the quarantine is empty');
  else {
    printTable(
      ['ID', 'AGE', 'FROM', 'NOW AT'],
      entries.map(({ id, time, from, path }) => [
        id,
        time && formatDuration(ageOf(time)),
        from,
        path,
      ]),
    );
  }
  return EXIT.done;
}

export async function purge(ids: string[], options: PurgeOptions): Promise<number> {
  const quarantine = await openQuarantine(options);
  const entries = await listQuarantine(quarantine);
  const unknown = ids.find((id) => !entries.some((entry) => entry.id === id));
  if (unknown !== undefined) throw new UsageError(`the quarantine has no entry ${unknown}`);

  const { olderThan } = options;
  const chosen = entries
    .filter(({ id }) => ids.length === 0 || ids.includes(id))
    .filter(({ time }) => olderThan === undefined || ageOf(time) >= olderThan);
  if (chosen.length === 0) complain('there is nothing to purge');
  let status: number = EXIT.done;
  for (const { id } of chosen) {
    try {
      await purgeQuarantined(quarantine, id).catch(ignoring('ENOENT'));
      print(`${printable(id)} purged`);
    } catch (error) {
      complain(printable(`${id} is not purged: ${messageOf(error)}`));
      status = EXIT.failed;
    }
  }
  return status;
}
