/** The volumeAttributes by which the EBS driver shapes a new filesystem. */
import type { StringMap } from '../kubernetes/objects.js';
import { invalidDisk } from './attached-disk.js';

type Options = (value: string) => string[];

const valued =
  (option: string, prefix = ''): Options =>
  (value) => [option, prefix + value];

const feature =
  (name: string): Options =>
  (value) =>
    value === 'true' ? ['-O', name] : [];

const onExt = (options: Options) => ({ ext3: options, ext4: options });

/** For each attribute, the filesystems that have it. */
const ATTRIBUTES = new Map<string, Partial<Record<string, Options>>>([
  ['blocksize', { ...onExt(valued('-b')), xfs: valued('-b', 'size=') }],
  ['inodesize', { ...onExt(valued('-I')), xfs: valued('-i', 'size=') }],
  ['bytesperinode', onExt(valued('-i'))],
  ['numberofinodes', onExt(valued('-N'))],
  ['ext4bigalloc', { ext4: feature('bigalloc') }],
  ['ext4clustersize', { ext4: valued('-C') }],
  ['ext4encryptionsupport', { ext4: feature('encrypt') }],
]);

/** Keys may have any case, as they may in the StorageClass that they are copied from. */
export function ebsMkfsOptions(attributes: StringMap, fsType: string): string[] {
  return Object.entries(attributes).flatMap(([key, value]) => {
    const byType = ATTRIBUTES.get(key.toLowerCase());
    if (!byType || value === '') return [];
    const options = byType[fsType];
    if (!options) throw invalidDisk(`volumeAttributes.${key} can't be used with ${fsType}`);
    // Anything more could be read as further options.
    if (/^[a-z\d]{1,20}$/i.test(value)) return options(value);
    throw invalidDisk(`volumeAttributes.${key} must be only digits and letters, such as 4096`);
  });
}
