/** subPathExpr, expanded from a container's environment. Only the variables it uses are read. */
import { subPathFault } from '../../../base/path-faults.js';
import { VolumeError } from '../../../base/volume-error.js';
import type { Lookup } from '../../../drivers/kind.js';
import { dataOf, valueOf } from '../../../drivers/kubernetes/object-data.js';
import type { Container, EnvVarSource, Pod } from '../../../drivers/kubernetes/objects.js';
import { fieldOf, resourceOf } from '../../../drivers/kubernetes/pod-fields.js';

/** Too long for any path. Cutting there stops variables that double one another. */
const MAX_LENGTH = 4097;

const textOf = (bytes: Uint8Array | undefined): string | undefined =>
  bytes && Buffer.from(bytes).toString();

/** `$(NAME)` is a variable, and stays as written if there is none. `$$` is a dollar sign. */
function expand(text: string, variable: (name: string) => string | undefined): string {
  const replace = (written: string, name: string | undefined): string =>
    name === undefined ? '$' : (variable(name) ?? written);
  return text.replaceAll(/\$\$|\$\(([^)]*)\)/g, replace).slice(0, MAX_LENGTH);
}

/** Errors quote the expression and never its expansion, which may come from a Secret. */
export function expandSubPath(
  expression: string,
  pod: Pod,
  container: Container,
  lookup: Lookup,
): string {
  const invalid = (why: string, permanent: boolean): VolumeError =>
    new VolumeError(
      'InvalidSubPath',
      `subPathExpr "${expression}" of container ${container.name} ${why}`,
      { permanent },
    );

  const read = (source: EnvVarSource): string | undefined => {
    if (source.fieldRef) return fieldOf(pod, source.fieldRef);
    if (source.resourceFieldRef) return resourceOf(pod, source.resourceFieldRef, container);
    if (source.secretKeyRef) return textOf(valueOf(lookup, 'Secret', source.secretKeyRef));
    if (source.configMapKeyRef) return textOf(valueOf(lookup, 'ConfigMap', source.configMapKeyRef));
    throw invalid(`needs a variable from ${source.unsupported}, which is not supported`, true);
  };

  const imported = (name: string): string | undefined => {
    for (const { prefix, secretRef, configMapRef } of container.envFrom.toReversed()) {
      const ref = secretRef ?? configMapRef;
      if (!ref || !name.startsWith(prefix)) continue;
      const data = dataOf(lookup, secretRef ? 'Secret' : 'ConfigMap', ref);
      const value = data.get(name.slice(prefix.length));
      if (value) return textOf(value);
    }
    return undefined;
  };

  // A variable sees only those before it, and the last definition counts.
  const known = new Map<number, string | undefined>();
  const variable = (name: string, before: number): string | undefined => {
    for (let at = before - 1; at >= 0; at--) {
      const entry = container.env[at];
      if (entry?.name !== name) continue;
      if (!known.has(at)) {
        const { value, valueFrom } = entry;
        known.set(at, valueFrom ? read(valueFrom) : expand(value, (inner) => variable(inner, at)));
      }
      if (known.get(at) !== undefined) return known.get(at);
    }
    return imported(name);
  };

  const path = expand(expression, (name) => {
    const value = variable(name, container.env.length);
    if (!value) throw invalid(`has no value for ${name}`, true);
    return value;
  });
  const fault = subPathFault(path);
  if (fault) throw invalid(`gives a path that is not allowed: it ${fault}`, true);
  return path;
}
