/** A container's mounts, as arguments for `podman run` or `docker run`. */
import type { ContainerMount, ContainerStatus } from '../manager/container-mounts.js';
import { printable } from './output.js';

type Runtime = 'podman' | 'docker';

/** Both runtimes read the value of --mount as one line of CSV. */
const csv = (field: string): string =>
  /[",]/.test(field) ? `"${field.replaceAll('"', '""')}"` : field;

/** Ordinary paths need no quotes, so the output works in $(…) as well as in eval. */
const quoted = (word: string): string =>
  /^[-\w~=,.:/@+]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

function mountArgument({ source, destination, options }: ContainerMount, runtime: Runtime): string {
  const propagation = options.find((option) => option === 'rslave' || option === 'rshared');
  const fields = [
    'type=bind',
    `source=${source}`,
    `target=${destination}`,
    ...(options.includes('ro') ? [runtime === 'podman' ? 'ro=true' : 'readonly'] : []),
    ...(propagation ? [`bind-propagation=${propagation}`] : []),
  ];
  return `--mount=${fields.map(csv).join(',')}`;
}

export function runtimeArguments({ mounts, devices }: ContainerStatus, runtime: Runtime): string {
  const words = [
    ...mounts.map((mount) => mountArgument(mount, runtime)),
    ...devices.map(({ source, path }) => `--device=${source}:${path}`),
  ];
  // Escaping one would give a path that is not the volume's.
  const odd = words.find((word) => printable(word) !== word);
  if (odd) throw new Error(`a path has a control character, so use --json: ${printable(odd)}`);
  return words.map(quoted).join(' ');
}
