/** Whose files are in a directory, read from nearby records before those are deleted. */
import { below, isWithin } from '../base/paths.js';
import type { Place } from '../mount/place.js';
import * as steps from '../mount/steps.js';
import * as layout from '../store/layout.js';
import { readRecord } from '../store/record.js';

export interface Attribution {
  pod?: { uid: string; name?: string | undefined; namespace?: string | undefined } | undefined;
  /** Those of a CSI volume. */
  driver?: string | undefined;
  handle?: string | undefined;
}

export const CSI_RECORD = 'vol_data.json';
const CSI_RECORD_LIMIT = 65_536;

const fieldsOf = (value: unknown): Record<string, unknown> => ({ ...(value as object) });
const asText = (value: unknown) => (typeof value === 'string' && value !== '' ? value : undefined);

/** What is missing, or of another type, is left out. */
export function parseAttribution({ pod, driver, handle }: Record<string, unknown>): Attribution {
  const { uid, name, namespace } = fieldsOf(pod);
  const named = { name: asText(name), namespace: asText(namespace) };
  return {
    pod: typeof uid === 'string' ? { uid, ...named } : undefined,
    driver: asText(driver),
    handle: asText(handle),
  };
}

/** The kubelet keeps one beside each CSI mount point. A damaged one says nothing. */
export function parseCsiRecord(bytes: Buffer): Omit<Attribution, 'pod'> & { isEphemeral: boolean } {
  try {
    const { driverName, volumeHandle, volumeLifecycleMode } = fieldsOf(
      JSON.parse(bytes.toString()),
    );
    const isEphemeral = volumeLifecycleMode === 'Ephemeral';
    return { driver: asText(driverName), handle: asText(volumeHandle), isEphemeral };
  } catch {
    return { isEphemeral: false };
  }
}

async function recordedPod(pods: Place, path: string): Promise<Attribution['pod']> {
  const [uid] = isWithin(path, pods.path) ? below(pods.path, path).split('/', 1) : [];
  if (!uid) return undefined;
  // Its schema takes long to load, and sweep has no use for it.
  const { CONSUMER_RECORD_FORMAT } = await import('../store/consumer-record.js');
  for (const file of [layout.DELETED_CONSUMER_RECORD, layout.CONSUMER_RECORD]) {
    const place = pods.child(`${uid}/${file}`);
    const record = await readRecord(CONSUMER_RECORD_FORMAT, place).catch(() => undefined);
    if (record) return { uid, name: record.name, namespace: record.namespace };
  }
  return { uid };
}

/** A record that can't be read is no reason to leave the files where they are. */
export async function attributionOf(
  root: Place,
  place: Place,
  pod: Attribution['pod'],
): Promise<Attribution> {
  const read = steps.readFile(CSI_RECORD, CSI_RECORD_LIMIT);
  const [bytes] = await place.parent.run([read]).catch(() => []);
  const { driver, handle } = bytes ? parseCsiRecord(bytes) : {};
  pod ??= await recordedPod(root.child(layout.PODS), place.path);
  return parseAttribution({ pod, driver, handle });
}
