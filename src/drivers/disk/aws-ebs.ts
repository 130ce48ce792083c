import type { DiskIdentity } from '../../block/discovery.js';
import type { VolumeSource } from '../kind.js';
import { annotationList } from '../kubernetes/annotations.js';
import type { Pod } from '../kubernetes/objects.js';
import { attachedDiskKind, csiVolumeOf, invalidDisk, type AttachedDisk } from './attached-disk.js';
import { ebsMkfsOptions } from './ebs-format.js';

const CSI_DRIVER = 'ebs.csi.aws.com';

/** Lists `ID=/dev/NAME`. A Xen disk has no serial, so only its attacher knows which it is. */
const DEVICE_NAMES = 'mountwarden/device-names';

const VOLUME_ID = /^(?:aws:\/\/[\w-]*\/|aws\/(?:[\w-]+\/)?)?(vol-[\w-]{1,200})$/;

function canonicalId(spelling: string): string {
  const id = VOLUME_ID.exec(spelling)?.[1];
  if (id) return id.toLowerCase();
  throw invalidDisk(`${spelling} is not an EBS volume id, such as vol-0a1b or aws://ZONE/vol-0a1b`);
}

function parsePartition(text = '0'): number {
  if (/^\d{1,3}$/.test(text)) return Number(text);
  throw invalidDisk(`volumeAttributes.partition must be a number, and is ${text}`);
}

function parseDeviceName(path: string | undefined): string | undefined {
  const name = /^(?:\/dev\/)?((?:sd|xvd)[a-z]+)$/.exec(path ?? '')?.[1];
  if (name || path === undefined) return name;
  throw invalidDisk(`${path} is not the device name of an EBS volume, such as /dev/xvdf`);
}

function resolve(source: VolumeSource, pod: Pod): AttachedDisk | undefined {
  const inTree = (source.persistentVolume?.spec ?? source).awsElasticBlockStore;
  const csi = csiVolumeOf(source, CSI_DRIVER);
  const spelling = inTree?.volumeID ?? csi?.handle;
  if (spelling === undefined) return undefined;
  const id = canonicalId(spelling);
  const annotated = annotationList(source, pod, DEVICE_NAMES)
    .find((entry) => entry.startsWith(`${id}=`))
    ?.slice(id.length + 1);
  return {
    id,
    fsType: (inTree ?? csi)?.fsType,
    partition: inTree?.partition ?? parsePartition(csi?.attributes['partition']),
    deviceName: parseDeviceName(annotated ?? csi?.attributes['devicePath']),
    attributes: csi?.attributes,
  };
}

function identify({ id, partition, deviceName }: AttachedDisk): DiskIdentity {
  const serial = id.replace('-', '');
  return {
    id,
    partition,
    hasSerial: (found) => [serial, id].includes(found.toLowerCase()),
    links: [`nvme-Amazon_Elastic_Block_Store_${serial}`],
    // Xen's driver shows a disk that was attached as sdf as xvdf.
    names: deviceName ? [...new Set([deviceName, deviceName.replace(/^sd/, 'xvd')])] : [],
  };
}

export const awsEbs = attachedDiskKind('kubernetes.io/aws-ebs', resolve, identify, ebsMkfsOptions);
