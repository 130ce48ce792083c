/** The volumes that are made of an object's keys or a pod's fields. */
import { writeFiles } from '../../core/volume/atomic-writer.js';
import type { VolumeFile } from '../../core/volume/payload.js';
import type { Lookup, VolumeKind } from '../kind.js';
import { dataOf, valueOf, type DataKind } from '../kubernetes/object-data.js';
import type { DownwardApiItem, KeysProjection, Pod } from '../kubernetes/objects.js';
import { fieldOf, resourceOf } from '../kubernetes/pod-fields.js';

export function filesOfKeys(
  lookup: Lookup,
  kind: DataKind,
  { name, optional, items }: KeysProjection,
  defaultMode: number,
): VolumeFile[] {
  if (items.length === 0) {
    const data = dataOf(lookup, kind, { name, optional });
    return [...data].map(([path, content]) => ({ path, content, mode: defaultMode }));
  }
  return items.flatMap(({ key, path, mode = defaultMode }) => {
    const content = valueOf(lookup, kind, { name, optional, key });
    return content ? [{ path, content, mode }] : [];
  });
}

export function filesOfFields(
  pod: Pod,
  items: readonly DownwardApiItem[],
  defaultMode: number,
): VolumeFile[] {
  return items.flatMap(({ path, mode = defaultMode, fieldRef, resourceFieldRef }) => {
    if (fieldRef) return [{ path, mode, content: fieldOf(pod, fieldRef) }];
    return resourceFieldRef ? [{ path, mode, content: resourceOf(pod, resourceFieldRef) }] : [];
  });
}

type FilesKind = VolumeKind<readonly VolumeFile[]>;

/** Every change is made in place, so that a running container's bind of the volume sees it. */
const writtenInPlace = {
  isRegenerable: true,
  identity: () => '',
  async setUp(files, setup) {
    await writeFiles(setup, files, { isClosed: true });
    return { path: setup.place.path };
  },
} satisfies Partial<FilesKind>;

export const secret: FilesKind = {
  ...writtenInPlace,
  name: 'kubernetes.io/secret',
  contents: 'secret',
  resolve({ secret: source }, _pod, lookup) {
    if (!source) return undefined;
    const { secretName: name, items, optional, defaultMode } = source;
    return filesOfKeys(lookup, 'Secret', { name, items, optional }, defaultMode);
  },
};

export const configMap: FilesKind = {
  ...writtenInPlace,
  name: 'kubernetes.io/configmap',
  contents: 'disposable',
  resolve: ({ configMap: source }, _pod, lookup) =>
    source && filesOfKeys(lookup, 'ConfigMap', source, source.defaultMode),
};

export const downwardApi: FilesKind = {
  ...writtenInPlace,
  name: 'kubernetes.io/downward-api',
  contents: 'secret',
  resolve: ({ downwardAPI: source }, pod) =>
    source && filesOfFields(pod, source.items, source.defaultMode),
};
