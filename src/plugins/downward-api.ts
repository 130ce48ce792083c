import type { VolumeFile, VolumePlugin } from '../volume/plugin.js';
import { filesOfFields, writtenInPlace } from './files.js';

export const downwardApi: VolumePlugin<readonly VolumeFile[]> = {
  ...writtenInPlace,
  name: 'kubernetes.io/downward-api',
  contents: 'secret',
  resolve: ({ downwardAPI: source }, pod) =>
    source && filesOfFields(pod, source.items, source.defaultMode),
};
