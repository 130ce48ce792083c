// Names, keys and paths. Many of them become file names under the root, so none may lead out of it.
import { posix } from 'node:path';
import * as z from 'zod';
import { pathFault, subPathFault, textFault } from '../../../../base/path-faults.js';
import { DEFAULT_NAMESPACE, type StringMap } from '../../../../drivers/kubernetes/objects.js';
import { isPluginName } from '../../../../store/layout.js';
import { LIMITS } from '../limits.js';
import {
  blankIsAbsent,
  checkedString,
  hasEnoughProblems,
  isMapping,
  NO_ENTRIES,
  refuse,
  wrongType,
} from './fields.js';

const DNS_LABEL = /^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$/;
const LABEL_WORD = /^[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?$/;

export function isDnsLabel(name: string): boolean {
  return name.length <= 63 && DNS_LABEL.test(name);
}

function isDnsSubdomain(name: string): boolean {
  return name.length <= 253 && name.split('.').every((part) => DNS_LABEL.test(part));
}

export function isLabelKey(key: string): boolean {
  const slash = key.indexOf('/');
  return (
    LABEL_WORD.test(key.slice(slash + 1)) && (slash < 0 || isDnsSubdomain(key.slice(0, slash)))
  );
}

function matching(test: (value: string) => boolean, rule: string) {
  return checkedString((value) => (test(value) ? undefined : rule));
}

export const dnsLabel = matching(
  isDnsLabel,
  'must be 1 to 63 lowercase letters, digits or "-", with a letter or digit at each end',
);
export const objectName = matching(
  isDnsSubdomain,
  'must be 1 to 253 lowercase letters, digits, "-" or ".", with a letter or digit at each end',
);
export const namespace = blankIsAbsent(dnsLabel.default(DEFAULT_NAMESPACE));
export const uid = matching(
  (value) => /^[A-Za-z0-9][-\w.]{0,127}$/.test(value),
  'must be 1 to 128 letters, digits, "-", "_" or ".", starting with a letter or digit',
);
// Wider than Kubernetes allows, since it may name an embedder's plugin, such as example.com/overlay.
export const driverName = matching(
  isPluginName,
  'must be letters, digits, "-", "_", "." or "/", starting with a letter or digit',
);
export const fsType = blankIsAbsent(
  matching(
    (value) => /^[A-Za-z0-9][-\w.]{0,63}$/.test(value),
    'must be the name of a filesystem type, such as ext4',
  ).optional(),
);

export const nonEmptyText = checkedString(textFault);

export function dataKeyFault(key: string): string | undefined {
  if (!/^[-\w.]{1,253}$/.test(key))
    return 'a key must be 1 to 253 letters, digits, "-", "_" or "."';
  return key === '.' || key.startsWith('..')
    ? 'a key must not be "." or start with ".."'
    : undefined;
}

export const dataKey = checkedString(dataKeyFault);

export const subPath = blankIsAbsent(checkedString(subPathFault).optional());

export const absolutePath = checkedString((path) =>
  path.startsWith('/') ? pathFault(path) : 'must be an absolute path',
);

export const itemPath = checkedString(subPathFault).transform((written, context) => {
  const path = posix.normalize(written).replace(/\/$/, '');
  if (path === '.') return refuse(context, [], 'must name a file');
  // The atomic writer keeps `..data` and its timestamped directories beside the items.
  if (path.startsWith('..')) return refuse(context, [], 'must not start with ".."');
  return path;
});

function stringMap(entryFault: (key: string, value: string) => string | undefined) {
  return z
    .transform((input, context): StringMap => {
      if (!isMapping(input)) return refuse(context, [], wrongType('object', input));
      const entries: [string, string][] = [];
      for (const key of Object.keys(input)) {
        const given = input[key];
        if (hasEnoughProblems(context)) break;
        if (given === undefined) continue;
        const value = given ?? '';
        const fault =
          typeof value === 'string' ? entryFault(key, value) : wrongType('string', value);
        if (fault) refuse(context, [key], fault);
        else if (typeof value === 'string') entries.push([key, value]);
      }
      // Unlike assignment, this makes `__proto__` an ordinary key.
      return Object.fromEntries(entries);
    })
    .default(() => NO_ENTRIES);
}

const WORD_RULE = 'up to 63 letters, digits, "-", "_" or ".", with a letter or digit at each end';
const KEY_RULE = `a key must be an optional DNS name and "/", then ${WORD_RULE}`;

export const attributes = stringMap(() => undefined);

export const labels = stringMap((key, value) => {
  if (!isLabelKey(key)) return KEY_RULE;
  return value === '' || LABEL_WORD.test(value) ? undefined : `must be ${WORD_RULE}`;
});

export const annotations = stringMap((key) =>
  isLabelKey(key.toLowerCase()) ? undefined : KEY_RULE,
).check((context) => {
  if (context.issues.length > 0) return;
  let bytes = 0;
  for (const [key, value] of Object.entries(context.value)) {
    bytes += key.length + Buffer.byteLength(value);
  }
  if (bytes > LIMITS.annotationBytes) {
    refuse(context, [], `hold ${bytes} bytes, over the limit of ${LIMITS.annotationBytes}`);
  }
});

const TOP_LEVEL = 'the top level of the object';

export const METADATA_OPTIONS = {
  open: true,
  misplaced: { spec: TOP_LEVEL, data: TOP_LEVEL, stringData: TOP_LEVEL, binaryData: TOP_LEVEL },
};
