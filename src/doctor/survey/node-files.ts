/** Files outside the kubelet's root. One that can't be read, or not in time, is taken as empty. */
import { split } from '../../base/paths.js';
import type { MountNamespace } from '../../mount/namespace.js';
import { Place } from '../../mount/place.js';
import * as steps from '../../mount/steps.js';

const SIZE_LIMIT = 2 ** 22;
const READ_TIMEOUT_MS = 2000;

/** Undefined if the step fails or takes too long. */
export async function tryAt<Result>(
  namespace: MountNamespace,
  path: string,
  step: steps.Step<Result>,
) {
  const [result] = await Place.at(namespace, path)
    .run([step], { timeoutMs: READ_TIMEOUT_MS })
    .catch(() => []);
  return result;
}

export const namesAt = async (namespace: MountNamespace, path: string): Promise<string[]> =>
  (await tryAt(namespace, path, steps.list())) ?? [];

export async function textOf(namespace: MountNamespace, path: string): Promise<string> {
  const resolved = await tryAt(namespace, path, steps.realPath);
  if (resolved === undefined) return '';
  const { parent, name } = split(resolved);
  return (await tryAt(namespace, parent, steps.readFile(name, SIZE_LIMIT)))?.toString() ?? '';
}
