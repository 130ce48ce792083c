/** Files outside the kubelet's root. One that can't be read, or not in time, is taken as empty. */
import type { MountNamespace } from '../../mount/namespace.js';
import { split } from '../../base/paths.js';
import { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';

const SIZE_LIMIT = 2 ** 22;
const READ_TIMEOUT_MS = 2000;

export async function namesAt(namespace: MountNamespace, path: string): Promise<string[]> {
  const [names = []] = await Place.at(namespace, path)
    .run([steps.list()], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  return names;
}

export async function textOf(namespace: MountNamespace, path: string): Promise<string> {
  const [resolved] = await Place.at(namespace, path)
    .run([steps.realPath], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  if (resolved === undefined) return '';
  const { parent, name } = split(resolved);
  const [bytes] = await Place.at(namespace, parent)
    .run([steps.readFile(name, SIZE_LIMIT)], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  return bytes?.toString() ?? '';
}
