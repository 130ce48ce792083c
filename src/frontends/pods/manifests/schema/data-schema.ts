// Secrets and ConfigMaps. Their annotations are dropped: `kubectl apply` copies the values there.
import * as z from 'zod';
import type { ConfigMap, Secret } from '../../../../drivers/kubernetes/objects.js';
import { LIMITS } from '../limits.js';
import {
  type Context,
  hasEnoughProblems,
  isMapping,
  mapping,
  refuse,
  wrongType,
} from './fields.js';
import { dataKeyFault, METADATA_OPTIONS, namespace, objectName } from './names.js';

type Data = ReadonlyMap<string, Uint8Array>;

// Both decoders give a value its own memory. A small Buffer would pin Node's shared pool.
const encoder = new TextEncoder();
const fromText = (text: string): Uint8Array => encoder.encode(text);

/** `Buffer.from` skips what it can't read, so check first. Like Go, allow only line breaks. */
function fromBase64(text: string): Uint8Array | undefined {
  const compact = text.replace(/[\r\n]/g, '');
  if (compact.length % 4 !== 0 || !/^[A-Za-z0-9+/]*={0,2}$/.test(compact)) return undefined;
  return new Uint8Array(Buffer.from(compact, 'base64'));
}

function entries(decode: (text: string) => Uint8Array | undefined, plainField = '') {
  return z
    .transform((input, context): Data => {
      if (!isMapping(input)) return refuse(context, [], wrongType('object', input));
      const data = new Map<string, Uint8Array>();
      for (const key of Object.keys(input)) {
        const given = input[key];
        if (hasEnoughProblems(context)) break;
        if (given === undefined) continue;
        const text = given ?? '';
        const keyFault = dataKeyFault(key);
        if (keyFault) {
          // `{password:hunter2}`, with no space, is one key.
          refuse(context, [key], keyFault, true);
        } else if (typeof text === 'string') {
          const bytes = decode(text);
          if (bytes) data.set(key, bytes);
          else refuse(context, [key], `is not valid base64. Plain text goes in ${plainField}`);
        } else {
          refuse(context, [key], wrongType('string', text));
        }
      }
      return data;
    })
    .default(() => new Map());
}

/** Keys come out sorted, so that the order in which they were written changes nothing. */
function merge(base: Data, overrides: Data, context: Context): Data {
  const data = new Map(
    [...new Map([...base, ...overrides])].toSorted(([a], [b]) => (a < b ? -1 : 1)),
  );
  let bytes = 0;
  for (const value of data.values()) bytes += value.length;
  if (bytes > LIMITS.dataBytes) {
    refuse(
      context,
      ['data'],
      `holds ${bytes} bytes, over the limit of ${LIMITS.dataBytes} (1 MiB)`,
    );
  }
  return data;
}

const metadata = mapping({ name: objectName, namespace }, METADATA_OPTIONS);

export const secretSchema = mapping(
  {
    kind: z.literal('Secret'),
    metadata,
    data: entries(fromBase64, 'stringData'),
    stringData: entries(fromText),
  },
  { ignored: ['apiVersion', 'type', 'immutable'], secret: true },
).transform(({ stringData, ...given }, context): Secret => ({
  ...given,
  data: merge(given.data, stringData, context),
}));

export const configMapSchema = mapping(
  {
    kind: z.literal('ConfigMap'),
    metadata,
    data: entries(fromText),
    binaryData: entries(fromBase64, 'data'),
  },
  { ignored: ['apiVersion', 'immutable'] },
).transform(({ binaryData, ...given }, context): ConfigMap => {
  for (const key of binaryData.keys()) {
    if (hasEnoughProblems(context)) break;
    if (given.data.has(key)) refuse(context, ['binaryData', key], 'is also a key of data');
  }
  return { ...given, data: merge(given.data, binaryData, context) };
});
