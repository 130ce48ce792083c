import { ignoring } from '../mount/errors.js';
import type { Place } from '../mount/place.js';
import { list, readFile, tolerating } from '../mount/steps.js';
import type { DeviceRef, FoundPod } from '../reconciler/ports.js';
import * as layout from '../spec/layout.js';
import { POD_RECORD_FORMAT, type PodRecord } from '../store/pod-record.js';
import { DamagedRecordError, decodeRecord } from '../store/record.js';
import { listVolumes } from '../teardown/pod-directory.js';

const AT_ONCE = 32;
const MAX_RECORD_BYTES = 16 * 1024 * 1024;

interface Recovery {
  deviceAt(volume: Place): DeviceRef | undefined;
  onDamagedRecord(error: DamagedRecordError): void;
}

async function findPod(pod: Place, recovery: Recovery): Promise<FoundPod> {
  const read = (name: string) =>
    tolerating(
      readFile(name, MAX_RECORD_BYTES),
      'ENOENT',
      'EINVAL',
      'EFBIG',
      'ELOOP',
      'EXDEV',
      'EIO',
    );
  const [live, deleted] =
    (await pod
      .run([read(layout.POD_RECORD), read(layout.DELETED_POD_RECORD)])
      .catch(ignoring('ENOENT', 'ENOTDIR', 'ELOOP', 'EXDEV'))) ?? [];
  const bytes = deleted?.length ? deleted : live;
  let record: PodRecord | undefined;
  try {
    if (bytes) record = decodeRecord(POD_RECORD_FORMAT, bytes, pod.child(layout.POD_RECORD).path);
  } catch (error) {
    if (!(error instanceof DamagedRecordError)) throw error;
    recovery.onDamagedRecord(error);
  }
  const volumes = (await listVolumes(pod)).map((location) => ({
    device: recovery.deviceAt(pod.child(layout.volumePath(location))),
    ...location,
  }));
  return { uid: pod.name, record, isDeleted: Boolean(deleted), volumes };
}

/** Rebuilds actual state from the directories. It enters no volume, so no mount can hang it. */
export async function findPods(root: Place, recovery: Recovery): Promise<FoundPod[]> {
  const pods = root.child(layout.PODS);
  const [uids] = await pods.run([list()]);
  const found: FoundPod[] = [];
  const unread = uids.toSorted().values();
  const readOn = async (): Promise<void> => {
    for (const uid of unread) found.push(await findPod(pods.child(uid), recovery));
  };
  await Promise.all(Array.from({ length: AT_ONCE }, readOn));
  return found;
}
