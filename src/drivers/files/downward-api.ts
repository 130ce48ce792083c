import type { VolumeFile } from '../../core/volume/payload.js';
import type { VolumeKind } from '../kind.js';
import { filesOfFields, writtenInPlace } from './files.js';

export const downwardApi: VolumeKind<readonly VolumeFile[]> = {
  ...writtenInPlace,
  name: 'kubernetes.io/downward-api',
  contents: 'secret',
  resolve: ({ downwardAPI: source }, pod) =>
    source && filesOfFields(pod, source.items, source.defaultMode),
};
