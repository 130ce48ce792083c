import type { Pod, Projection, ServiceAccountTokenProjection } from '../spec/objects.js';
import { failure } from '../spec/volume-error.js';
import type { Lookup, VolumeFile, VolumePlugin } from '../volume/plugin.js';
import { allContainers } from '../volume/pod-fields.js';
import { filesOfFields, filesOfKeys } from './files.js';
import { freshToken, type HeldToken, type TokenProvider } from './tokens.js';

interface TokenFile {
  projection: ServiceAccountTokenProjection;
  provider: TokenProvider;
  mode: number;
  uid: number | undefined;
}

type Part = VolumeFile | TokenFile;

/** The user that every container runs as, if there is one. */
function soleUserOf(pod: Pod): number | undefined {
  const { runAsUser } = pod.spec.securityContext;
  const users = allContainers(pod).map((each) => each.securityContext.runAsUser ?? runAsUser);
  if (users.length === 0) return runAsUser;
  return new Set(users).size === 1 ? users[0] : undefined;
}

export function projected(provider: TokenProvider | undefined): VolumePlugin<readonly Part[]> {
  /** By the volume's path, and then by what was asked for. */
  const heldTokens = new Map<string, Map<string, HeldToken>>();

  function partsOf(source: Projection, mode: number, pod: Pod, lookup: Lookup): Part[] {
    if (source.secret) return filesOfKeys(lookup, 'Secret', source.secret, mode);
    if (source.configMap) return filesOfKeys(lookup, 'ConfigMap', source.configMap, mode);
    if (source.downwardAPI) return filesOfFields(pod, source.downwardAPI.items, mode);
    const projection = source.serviceAccountToken;
    if (!projection) {
      const message = `the projected source ${source.unsupported} is not supported`;
      throw failure('UnsupportedVolume', message);
    }
    if (!provider) {
      throw failure(
        'NoTokenProvider',
        'a serviceAccountToken source needs a token provider. Pass the serviceAccountToken ' +
          'option to VolumeManager.open, or take the source out of the volume',
      );
    }
    const uid = soleUserOf(pod);
    const hasOwner = uid !== undefined || pod.spec.securityContext.fsGroup !== undefined;
    return [{ projection, provider, uid, mode: hasOwner ? 0o600 : mode }];
  }

  return {
    name: 'kubernetes.io/projected',
    contents: 'secret',
    isRegenerable: true,
    identity: () => '',

    resolve: ({ projected: volume }, pod, lookup) =>
      volume?.sources.flatMap((source) => partsOf(source, volume.defaultMode, pod, lookup)),

    async setUp(parts, context) {
      const { path, pod } = context;
      const tokens = new Map<string, HeldToken>();
      const files: VolumeFile[] = [];
      for (const part of parts) {
        if (!('projection' in part)) {
          files.push(part);
          continue;
        }
        const { projection, mode, uid } = part;
        const key = JSON.stringify([pod.spec.serviceAccountName, projection]);
        const held = heldTokens.get(path)?.get(key);
        const fresh = await freshToken(part.provider, projection, context, held);
        tokens.set(key, fresh);
        files.push({ path: projection.path, content: fresh.token, mode, uid });
      }
      if (tokens.size > 0) heldTokens.set(path, tokens);
      else heldTokens.delete(path);

      await context.writeFiles(files);
      if (tokens.size === 0) return { path };
      const renewAt = Math.min(...[...tokens.values()].map((token) => token.renewAt));
      return { path, refreshInMs: Math.max(renewAt - Date.now(), 1) };
    },

    tearDown({ path }) {
      heldTokens.delete(path);
      return Promise.resolve();
    },
  };
}
