import type { VolumeFile } from '../../core/volume/payload.js';
import type { VolumeKind } from '../kind.js';
import { filesOfKeys, writtenInPlace } from './files.js';

export const configMap: VolumeKind<readonly VolumeFile[]> = {
  ...writtenInPlace,
  name: 'kubernetes.io/configmap',
  contents: 'disposable',
  resolve: ({ configMap: source }, _pod, lookup) =>
    source && filesOfKeys(lookup, 'ConfigMap', source, source.defaultMode),
};
