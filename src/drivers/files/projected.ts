import { failure, type Notice } from '../../base/volume-error.js';
import { writeFiles } from '../../core/volume/atomic-writer.js';
import type { VolumeFile } from '../../core/volume/payload.js';
import type { Lookup, VolumeKind } from '../kind.js';
import type { Pod, Projection } from '../kubernetes/objects.js';
import { allContainers } from '../kubernetes/pod-fields.js';
import { filesOfFields, filesOfKeys } from './files.js';
import { freshToken, type HeldToken, type TokenProvider, type WantedToken } from './tokens.js';

interface TokenFile extends WantedToken {
  mode: number;
  uid: number | undefined;
}

type Part = VolumeFile | TokenFile | { leftOut: string };

export interface TokenOptions {
  serviceAccountToken?: TokenProvider | undefined;
  withoutTokens?: boolean | undefined;
}

/** A cluster puts these beside a token by itself, so whoever saves a pod rarely has them. */
const CLUSTER_CONFIG_MAPS = new Set(['kube-root-ca.crt', 'openshift-service-ca.crt']);

function withOptionalClusterMaps(sources: readonly Projection[]): readonly Projection[] {
  if (!sources.some((source) => source.serviceAccountToken)) return sources;
  return sources.map((source) =>
    source.configMap && CLUSTER_CONFIG_MAPS.has(source.configMap.name)
      ? { ...source, configMap: { ...source.configMap, optional: true } }
      : source,
  );
}

/** The user that every container runs as, if there is one. */
function soleUserOf(pod: Pod): number | undefined {
  const { runAsUser } = pod.spec.securityContext;
  const users = allContainers(pod).map((each) => each.securityContext.runAsUser ?? runAsUser);
  if (users.length === 0) return runAsUser;
  return new Set(users).size === 1 ? users[0] : undefined;
}

export function projected(options: TokenOptions): VolumeKind<readonly Part[]> {
  const { serviceAccountToken: provider, withoutTokens } = options;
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
    if (withoutTokens) return [{ leftOut: projection.path }];
    if (!provider) {
      throw failure(
        'NoTokenProvider',
        'a serviceAccountToken source needs a token provider. Leave tokens out with ' +
          '`run --without-tokens`, or pass the withoutTokens or serviceAccountToken option to ' +
          'VolumeManager.open',
      );
    }
    const uid = soleUserOf(pod);
    const hasOwner = uid !== undefined || pod.spec.securityContext.fsGroup !== undefined;
    const { name, namespace, uid: podUid } = pod.metadata;
    const { serviceAccountName } = pod.spec;
    const subject = { pod: { name, namespace, uid: podUid }, serviceAccountName };
    return [{ projection, provider, subject, uid, mode: hasOwner ? 0o600 : mode }];
  }

  return {
    name: 'kubernetes.io/projected',
    contents: 'secret',
    isRegenerable: true,
    identity: () => '',

    resolve({ projected: volume }, pod, lookup) {
      if (!volume) return undefined;
      const sources = withoutTokens ? withOptionalClusterMaps(volume.sources) : volume.sources;
      return sources.flatMap((source) => partsOf(source, volume.defaultMode, pod, lookup));
    },

    async setUp(parts, setup) {
      const { path } = setup.place;
      const tokens = new Map<string, HeldToken>();
      const files: VolumeFile[] = [];
      const notices: Notice[] = [];
      for (const part of parts) {
        if ('leftOut' in part) {
          const message = `the service account token at ${part.leftOut} is left out`;
          if (!setup.isRepair) notices.push({ type: 'Normal', reason: 'TokenLeftOut', message });
          continue;
        }
        if (!('projection' in part)) {
          files.push(part);
          continue;
        }
        const { projection, subject, mode, uid } = part;
        const key = JSON.stringify([subject.serviceAccountName, projection]);
        const held = heldTokens.get(path)?.get(key);
        const fresh = await freshToken(part, setup, held);
        tokens.set(key, fresh);
        if (held && fresh !== held && !fresh.stale) {
          const message = `the token at ${projection.path} was renewed`;
          notices.push({ type: 'Normal', reason: 'SuccessfulRefresh', message });
        }
        files.push({ path: projection.path, content: fresh.token, mode, uid });
      }
      if (tokens.size > 0) heldTokens.set(path, tokens);
      else heldTokens.delete(path);

      await writeFiles(setup, files, { isClosed: true });
      for (const notice of notices) setup.notify(notice);
      if (tokens.size === 0) return { path };
      const renewAt = Math.min(...[...tokens.values()].map((token) => token.renewAt));
      const stale = [...tokens.values()].find((token) => token.stale)?.stale;
      return { path, refreshInMs: Math.max(renewAt - Date.now(), 1), stale };
    },

    forget: (path) => void heldTokens.delete(path),
  };
}
