// Schema builders that read fields as the Kubernetes API server does. No message made here quotes
// a value, since any value might be a secret.
import * as z from 'zod';
import { parseQuantity } from './quantity.js';
import { suggest } from './suggest.js';

export type Path = readonly PropertyKey[];
export type Mapping = Readonly<Record<string, unknown>>;
export type Context = z.core.ParsePayload;

/** A Map or a Promise has no own fields, and must not pass for an empty mapping. */
export function isMapping(value: unknown): value is Mapping {
  return Object.prototype.toString.call(value) === '[object Object]';
}

/** `hideKey` keeps the last element of `path` out of the report, though it still finds the line. */
export function refuse(context: Context, path: Path, message: string, hideKey = false): never {
  context.issues.push({
    code: 'custom',
    input: undefined,
    path: [...path],
    message,
    params: { hideKey },
  });
  return z.NEVER;
}

const TYPE_NAMES: Readonly<Record<string, string>> = {
  object: 'a mapping',
  array: 'a list',
  string: 'a string',
  number: 'a number',
  int: 'a whole number',
  boolean: 'true or false',
};

export function wrongType(expected: string, value: unknown): string {
  if (value === undefined) return 'is required';
  const wanted = `must be ${TYPE_NAMES[expected] ?? expected}`;
  if (value === null) return `${wanted}, but is empty`;
  if (Array.isArray(value)) return `${wanted}, not a list`;
  if (isMapping(value)) return `${wanted}, not a mapping`;
  if (typeof value === 'object') return `${wanted} of plain data`;
  const quotable = expected === 'string' && ['number', 'boolean'].includes(typeof value);
  return `${wanted}, not a ${typeof value}${quotable ? ': put it in quotes' : ''}`;
}

const describeIssue: z.core.$ZodErrorMap = (issue) => {
  if (issue.code === 'invalid_type') return wrongType(issue.expected, issue.input);
  if (issue.code !== 'invalid_value') return undefined;
  const choices = issue.values.map(String).filter(Boolean);
  const meant = typeof issue.input === 'string' ? suggest(issue.input, choices) : undefined;
  return `must be one of ${choices.join(', ')}${meant ? `; did you mean "${meant}"?` : ''}`;
};

/** zod copies its options on every call, which is slow, so only a failed parse is given them. */
export function tryParse<Output>(
  schema: z.ZodType<Output>,
  input: unknown,
): z.ZodSafeParseResult<Output> {
  const result = schema.safeParse(input);
  return result.success ? result : schema.safeParse(input, { error: describeIssue });
}

const blankable = new WeakSet<z.core.$ZodType>();

/** Marks a field for which `''` means the same as leaving it out, as for most strings in Go. */
export function blankIsAbsent<Schema extends z.ZodType>(schema: Schema): Schema {
  blankable.add(schema);
  return schema;
}

interface MappingOptions {
  /** Let unknown fields pass, unless one is a near miss of a field that we read. */
  readonly open?: boolean;
  /** Real fields that have no bearing on volumes. */
  readonly ignored?: readonly string[];
  /** Fields that a slip of indentation brings here, with where they belong. */
  readonly misplaced?: Readonly<Record<string, string>>;
  /** An unknown field here may be a stray piece of a secret, so it is not named. */
  readonly secret?: boolean;
}

const REMEMBERED_FIELDS = 256;

/** A mapping with the given fields. A null field is an absent one. */
export function mapping<Shape extends z.ZodRawShape>(shape: Shape, options: MappingOptions = {}) {
  const { open = false, ignored = [], misplaced = {}, secret = false } = options;
  const schemas = new Map(Object.entries(shape));
  const known = [...schemas.keys(), ...ignored];
  // Pods repeat the same unread fields, and looking for near misses is the slow part.
  const harmless = new Set(ignored);

  function checkUnknown(key: string, context: Context): void {
    if (harmless.has(key)) return;
    const meant = suggest(key, known);
    if (Object.hasOwn(misplaced, key)) {
      refuse(context, [key], `belongs in ${misplaced[key]}: check its indentation`);
    } else if (meant) {
      refuse(context, [key], `unknown field; did you mean "${meant}"?`);
    } else if (!open) {
      const expected = [...schemas.keys()].join(', ');
      refuse(context, [key], `unknown field; the fields read here are ${expected}`, secret);
    } else if (harmless.size < REMEMBERED_FIELDS) {
      harmless.add(key);
    }
  }

  return z.preprocess((input, context) => {
    if (!isMapping(input)) return refuse(context, [], wrongType('object', input));
    const given: Record<string, unknown> = {};
    for (const key of Object.keys(input)) {
      const value = input[key];
      if (value === undefined) continue;
      const schema = schemas.get(key);
      if (!schema) checkUnknown(key, context);
      else if (value !== null && !(value === '' && blankable.has(schema))) given[key] = value;
    }
    return given;
  }, z.object(shape));
}

// Shared by every object that leaves a list or map out, which thousands of pods do.
export const NO_ITEMS: readonly never[] = Object.freeze([]);
export const NO_ENTRIES: Readonly<Record<string, never>> = Object.freeze({});

export function list<Item extends z.ZodType>(item: Item) {
  const items: z.ZodType<readonly z.output<Item>[]> = z.array(item);
  return items.default(() => NO_ITEMS);
}

export function choice<const Values extends readonly [string, ...string[]]>(...values: Values) {
  const [fallback] = values;
  const chosen: z.ZodType<Values[number]> = z.enum(values);
  return blankIsAbsent(chosen.default(() => fallback as z.util.NoUndefined<Values[number]>));
}

/** A string that `check` finds no fault with. */
export function checkedString(check: (value: string) => string | undefined) {
  return z.string().check((context) => {
    const fault = check(context.value);
    if (fault) refuse(context, [], fault);
  });
}

export function wholeNumber(min: number, max: number, hint = '') {
  return z
    .number()
    .refine(
      (value) => Number.isInteger(value) && value >= min && value <= max,
      `must be a whole number from ${min} to ${max}${hint}`,
    );
}

export const flag = z.boolean().default(false);
export const textOrBlank = z.string().default('');
export const userOrGroupId = wholeNumber(0, 2 ** 31 - 1).optional();

export function readQuantity(
  value: unknown,
  unit: 'whole' | 'milli',
  context: Context,
  path: Path,
): number {
  const readable = typeof value === 'string' || typeof value === 'number';
  return (
    (readable ? parseQuantity(value, unit) : undefined) ??
    refuse(context, path, 'must be a quantity of zero or more, such as 64Mi, 1G or 1e6')
  );
}

export const byteSize = z.transform((value, context) => readQuantity(value, 'whole', context, []));

/** Refuses a mapping that has several of `keys`, or none. */
export function exactlyOne(
  keys: readonly string[],
): (context: z.core.ParsePayload<Mapping>) => void {
  return (context) => {
    if (context.issues.length > 0) return;
    const given = keys.filter((key) => context.value[key] !== undefined);
    if (given.length === 0) refuse(context, [], `needs one of ${keys.join(', ')}`);
    if (given.length > 1) refuse(context, [], `has ${given.join(' and ')}, but may have only one`);
  };
}

/**
 * A mapping of `common` fields and one source. A source named in `lacked` is replaced by
 * `unsupported: name`, and with no source the mapping gets `fallback` or is refused.
 */
export function withOneSource<Common extends z.ZodRawShape, Sources extends z.ZodRawShape>(
  common: Common,
  sources: Sources,
  options: { lacked: readonly string[]; ignored?: readonly string[]; fallback?: string },
) {
  const { lacked, ignored = [], fallback } = options;
  const supported = Object.keys(sources);
  const types = new Set([...supported, ...lacked]);
  const fields = mapping({ ...common, ...sources }, { ignored: [...lacked, ...ignored] });

  return z.transform((input, context): z.output<typeof fields> & { unsupported?: string } => {
    const given = isMapping(input)
      ? Object.keys(input).filter((key) => types.has(key) && (input[key] ?? null) !== null)
      : [];
    const [type] = given;
    const completed = !type && fallback && isMapping(input) ? { ...input, [fallback]: {} } : input;
    const parsed = parseWithin(fields, completed, context);
    if (context.issues.length > 0) return z.NEVER;
    if (given.length > 1) {
      return refuse(context, [], `has ${given.join(' and ')}, but may have only one source`);
    }
    if (!type && !fallback) return refuse(context, [], `needs one of ${supported.join(', ')}`);
    return type && lacked.includes(type) ? { ...parsed, unsupported: type } : parsed;
  });
}

/** Runs `schema` from inside a transform that has to see the input first. */
export function parseWithin<Output>(
  schema: z.ZodType<Output>,
  input: unknown,
  context: Context,
): Output {
  const result = tryParse(schema, input);
  if (result.success) return result.data;
  for (const issue of result.error.issues) refuse(context, issue.path, issue.message);
  return z.NEVER;
}
