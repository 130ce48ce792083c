import type { VolumeFile } from '../../core/volume/payload.js';
import type { VolumeKind } from '../kind.js';
import { filesOfKeys, writtenInPlace } from './files.js';

export const secret: VolumeKind<readonly VolumeFile[]> = {
  ...writtenInPlace,
  name: 'kubernetes.io/secret',
  contents: 'secret',
  resolve({ secret: source }, _pod, lookup) {
    if (!source) return undefined;
    const { secretName: name, items, optional, defaultMode } = source;
    return filesOfKeys(lookup, 'Secret', { name, items, optional }, defaultMode);
  },
};
