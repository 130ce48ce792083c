import type { DiskIdentity } from '../../block/discovery.js';
import type { VolumeSource } from '../kind.js';
import { attachedDiskKind, csiVolumeOf, invalidDisk, type AttachedDisk } from './attached-disk.js';

const CSI_DRIVER = 'cinder.csi.openstack.org';

/** virtio has room for no more, and some hypervisors cut a SCSI serial to match. */
const SHORT_SERIAL_LENGTH = 20;

function resolve(source: VolumeSource): AttachedDisk | undefined {
  const inTree = (source.persistentVolume?.spec ?? source).cinder;
  const csi = csiVolumeOf(source, CSI_DRIVER);
  const spelling = inTree?.volumeID ?? csi?.handle;
  if (spelling === undefined) return undefined;
  if (!/^[a-z\d][\w-]{0,199}$/i.test(spelling)) {
    throw invalidDisk(`${spelling} is not a Cinder volume id, which is a UUID`);
  }
  return { id: spelling.toLowerCase(), fsType: (inTree ?? csi)?.fsType };
}

function identify({ id }: AttachedDisk): DiskIdentity {
  const serials = [...new Set([id, id.slice(0, SHORT_SERIAL_LENGTH)])];
  // ESXi gives the id as a world-wide name.
  const digits = id.replaceAll('-', '');
  return {
    id,
    mayBeUnannounced: true,
    hasSerial: (found) => [...serials, `naa.${digits}`].includes(found.toLowerCase()),
    links: [
      ...serials.flatMap((serial) => [`virtio-${serial}`, `scsi-0QEMU_QEMU_HARDDISK_${serial}`]),
      `wwn-0x${digits}`,
    ],
  };
}

export const cinder = attachedDiskKind('kubernetes.io/cinder', resolve, identify);
