import type { VolumeFile, VolumePlugin } from '../volume/plugin.js';
import { filesOfKeys, writtenInPlace } from './files.js';

export const configMap: VolumePlugin<readonly VolumeFile[]> = {
  ...writtenInPlace,
  name: 'kubernetes.io/configmap',
  contents: 'disposable',
  resolve: ({ configMap: source }, _pod, lookup) =>
    source && filesOfKeys(lookup, 'ConfigMap', source, source.defaultMode),
};
