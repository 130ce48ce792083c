import type { VolumePlugin } from '../volume/plugin.js';
import { awsEbs } from './aws-ebs.js';
import { cinder } from './cinder.js';
import { configMap } from './config-map.js';
import { downwardApi } from './downward-api.js';
import { emptyDir } from './empty-dir.js';
import { hostPath } from './host-path.js';
import { local } from './local.js';
import { projected } from './projected.js';
import { secret } from './secret.js';
import type { TokenProvider } from './tokens.js';

export type { Token, TokenProvider, TokenRequest } from './tokens.js';

export interface BuiltInOptions {
  serviceAccountToken?: TokenProvider | undefined;
}

export function builtInPlugins(options: BuiltInOptions = {}): VolumePlugin[] {
  return [
    emptyDir,
    secret,
    configMap,
    downwardApi,
    projected(options.serviceAccountToken),
    hostPath,
    local,
    awsEbs,
    cinder,
  ];
}
