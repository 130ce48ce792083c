import type { VolumeKind } from './kind.js';
import { awsEbs } from './aws-ebs.js';
import { cinder } from './cinder.js';
import { configMap } from './config-map.js';
import { downwardApi } from './downward-api.js';
import { emptyDir } from './empty-dir.js';
import { hostPath } from './host-path.js';
import { local } from './local.js';
import { projected, type TokenOptions } from './projected.js';
import { secret } from './secret.js';

export type { Token, TokenProvider, TokenRequest } from './tokens.js';

export function builtInKinds(options: TokenOptions = {}): VolumeKind[] {
  return [
    emptyDir,
    secret,
    configMap,
    downwardApi,
    projected(options),
    hostPath,
    local,
    awsEbs,
    cinder,
  ];
}
