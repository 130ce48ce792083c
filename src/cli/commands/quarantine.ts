import { formatDuration } from '../../base/duration.js';
import { hasCode, ignoring, messageOf, UsageError } from '../../base/errors.js';
import { MountNamespace } from '../../mount/namespace.js';
import { Place } from '../../mount/place.js';
import { podLabel } from '../../service/pod-label.js';
import { PODS, QUARANTINE } from '../../store/layout.js';
import { absoluteRoot, RootError, visitRoot } from '../../store/root.js';
import { namesIn } from '../../teardown/consumer-directory.js';
import { isQuarantineId, listQuarantine, purgeQuarantined } from '../../teardown/quarantine.js';
import type { RootOptions } from '../define.js';
import { EXIT } from '../exit.js';
import { complain, print, printJson, printTable, printable } from '../output.js';

interface PurgeOptions extends RootOptions {
  olderThan?: number | undefined;
}

/** It takes no lock, so it works beside a running daemon. */
async function openQuarantine({ root, mountNamespace }: RootOptions) {
  const namespace = MountNamespace.acquire(mountNamespace);
  try {
    const quarantine = (await visitRoot(namespace, root)).place.child(QUARANTINE);
    return { quarantine, entries: await listQuarantine(quarantine) };
  } catch (error) {
    if (hasCode(error, 'ENOENT')) throw new UsageError(`the root ${root} does not exist`);
    if (!(error instanceof RootError && error.code === 'ForeignRoot')) throw error;
    const { place } = await Place.pin(namespace, absoluteRoot(namespace, root));
    if (!(await namesIn(place)).includes(PODS)) {
      throw new RootError('ForeignRoot', `${error.message}, nor a kubelet's`);
    }
    // The directory may be someone else's, so only entries named as sweep names them count.
    const quarantine = place.child(QUARANTINE);
    const entries = await listQuarantine(quarantine);
    return { quarantine, entries: entries.filter(({ id }) => isQuarantineId(id)) };
  }
}

const ageOf = (time: string | undefined): number => Date.now() - Date.parse(time ?? '');

export async function listEntries(options: RootOptions & { json?: boolean }): Promise<number> {
  const { entries } = await openQuarantine(options);
  if (options.json) printJson(entries);
  else if (entries.length === 0) complain('the quarantine is empty');
  else {
    printTable(
      ['ID', 'AGE', 'FROM', 'NOW AT', 'POD', 'HANDLE'],
      entries.map(({ id, time, from, path, pod, handle }) => [
        id,
        time && formatDuration(ageOf(time)),
        from,
        path,
        pod && podLabel(pod),
        handle,
      ]),
    );
  }
  return EXIT.done;
}

export async function purge(ids: string[], options: PurgeOptions): Promise<number> {
  const { quarantine, entries } = await openQuarantine(options);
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
