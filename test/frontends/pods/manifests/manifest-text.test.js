import { readFileSync } from 'node:fs';
import { inspect, isDeepStrictEqual } from 'node:util';
import t from 'tap';
import { Lexer, Parser } from 'yaml';
import { validateObjects } from '../../../../dist/frontends/pods/manifests/validate.js';
import { parse, refusal } from './helpers.js';

const SAVED = readFileSync(new URL('fixtures/kubectl-get.yaml', import.meta.url), 'utf8');
const POD = 'kind: Pod\nmetadata: {name: web}\nspec:\n';
const SECRET = 'kind: Secret\nmetadata: {name: s}\n';
const refused = (text) => refusal(() => parse(text));
const scalar = (text) => parse(`${POD}  other: ${text}\n`).documents[0].spec.other;

await t.test('reads what kubectl prints', async (t) => {
  const { objects, documents } = parse(SAVED);
  t.match(objects, [
    { kind: 'Pod', metadata: { uid: '0b6c1f0e-52f7-4c1b-8f0a-7a3f1f6f2d11' } },
    { kind: 'Secret' },
    { spec: { capacity: { storage: 4 * 2 ** 30 }, claimRef: { name: 'orders' } } },
    { spec: { volumeName: 'pvc-41' } },
  ]);
  t.notMatch(inspect(objects, { depth: null }), /hunter2|managedFields|Running/);
  const sent = JSON.parse(JSON.stringify(documents));
  t.ok(isDeepStrictEqual(validateObjects(sent).objects, objects), 'documents survive JSON');

  const typed = parse('{"kind": "PodList", "items": [{"metadata": {"name": "a"}, "spec": {}}]}');
  t.strictSame(validateObjects(typed.documents).objects, typed.objects, 'items get their kind');
});

await t.test('every way of saving gives the same objects', async (t) => {
  const { objects, documents } = parse(SAVED);
  const json = documents.map((document) => JSON.stringify(document, null, '\t'));
  const crlf = SAVED.replaceAll('\n', '\r\n');
  const forms = {
    'a BOM': `\uFEFF${SAVED}`,
    CRLF: crlf,
    'UTF-16LE': Buffer.from(`\uFEFF${crlf}`, 'utf16le'),
    'UTF-16BE': Buffer.from(`\uFEFF${SAVED}`, 'utf16le').swap16(),
    'UTF-16 with no BOM': Buffer.from(SAVED, 'utf16le'),
    'empty documents': `---\n# nothing\n---\n${SAVED}...\n---\n`,
    'a version directive': `%YAML 1.1\n---\n${SAVED}`,
    'a JSON array': `[${json.join(',')}]`,
    'JSON objects in a row': json.join('\n'),
    'joined files with BOMs': json.map((each) => `\uFEFF${each}\n`).join('---\n'),
  };
  for (const [name, bytes] of Object.entries(forms)) {
    t.ok(isDeepStrictEqual(parse(bytes).objects, objects), name);
  }
});

await t.test('scalars are read as kubectl reads them', async (t) => {
  for (const text of ['0400', '0o400', '256', '0x100', '2_56', '!!int "256"']) {
    t.equal(scalar(text), 256, text);
  }
  for (const text of ['12:30', '2025-03-01', '2025-03-01T10:00:00Z', '1.2.3', '.', '1Gi', 'e3']) {
    t.equal(scalar(text), text, text);
  }
  t.strictSame(scalar('[yes, Off, ~, 1e6, -.5, "0400", !!str 1, !!binary aGk=]'), [
    true,
    false,
    null,
    1e6,
    -0.5,
    '0400',
    '1',
    'hi',
  ]);
});

await t.test('anchors and merge keys', async (t) => {
  const [, , merged] = scalar('[&a {x: 1, k: 1}, &b {x: 2, z: 2}, {<<: [*a, *b], k: 3}]');
  t.strictSame(merged, { x: 1, k: 3, z: 2 });
  t.strictSame(scalar('{k: 3, <<: {k: 1}}'), { k: 1 }, 'as in kubectl, the later one wins');
  t.equal(scalar(`[&a {x: 1}${', *a'.repeat(5000)}]`).length, 5001, 'one anchor, used often');
  t.ok(parse(`${SECRET}stringData: {__proto__: x}`).objects[0].data.has('__proto__'));
});

await t.test('a problem has its file, line, field and cause', async (t) => {
  const typo = `${POD}  volumes:\n  - name: v\n    secret:\n      secretname: s\n`;
  t.strictSame(refused(`${SECRET}---\n\n${typo}`).problems, [
    {
      file: 'in.yaml',
      line: 11,
      object: 'Pod default/web',
      field: 'spec.volumes[0].secret.secretname',
      cause: 'unknown field; did you mean "secretName"?',
    },
  ]);
  const cases = [
    ['\n\n  kind: Pod\n  metadata:\n    name: A\n  spec: {}', 'in.yaml:5: Pod default/A'],
    [
      '[\n{"kind": "Pod",\n"metadata": {"name": "a"},\n"spec": 1}]',
      'in.yaml:4: Pod default/a: spec',
    ],
    ['{"kind": "List",\n"items": [1],\n"items": []}', 'in.yaml:3: this key appears twice'],
    [SECRET + SECRET, 'in.yaml:3: this key appears twice in one mapping. Is "---" missing'],
    [`${SECRET}---\n${SECRET}`, 'in.yaml:4: Secret default/s: is defined twice: also at in.yaml:1'],
    [`${POD}\tvolumes: []`, 'in.yaml:4: invalid YAML or JSON: a tab'],
    [`${POD}  nodeName: {{ .Values.node }}`, 'in.yaml:4: a key must be text'],
    ['{"kind": "List", "items": [\n', 'in.yaml:1: invalid YAML or JSON'],
    [`${SECRET}\0\0\0`, 'in.yaml:3: has a control character'],
    [Buffer.from(`${SECRET}# é`, 'latin1'), 'in.yaml:3: is not valid UTF-8'],
    [`\`\`\`yaml\n${SECRET}\`\`\`\n`, 'in.yaml:1: invalid YAML or JSON: remove the Markdown'],
    ['// saved\n{\n"kind": "Pod"\n}', 'in.yaml:1: invalid YAML or JSON: a comment starts with'],
    [`${SECRET}type:\u00A0Opaque\ndata: {}`, 'in.yaml:3: invalid YAML or JSON: a non-breaking'],
    ['No resources found.', 'in.yaml:1: must be a Kubernetes object, not a string'],
  ];
  for (const [text, expected] of cases) t.match(refused(text).message, expected, expected);
});

await t.test('one slip in a large JSON List is placed with no tree of the whole', async (t) => {
  const items = Array.from({ length: 1500 }, (_, at) => ({
    kind: 'Pod',
    metadata: { name: `p${at}`, annotations: { text: '"],{\\' } },
    spec: { volumes: [] },
  }));
  const whole = JSON.stringify({ kind: 'List', items }, null, 2);
  const slipped = (text) => whole.replace('"name": "p700",', text);
  const line = whole.slice(0, whole.indexOf('"p700"')).split('\n').length;

  const lengths = t.capture(Lexer.prototype, 'lex', Lexer.prototype.lex);
  const cases = [
    ['"name": "p700", "lables": {},', line, 'did you mean "labels"?'],
    ['"name": "p700", "name": "b",', line, 'appears twice'],
    ['"name": "p1",', line - 3, 'is defined twice: also at in.yaml:16'],
    ['"name": "p700"', line + 1, 'comma'],
  ];
  for (const [text, at, cause] of cases) {
    t.match(refused(slipped(text)).problems, [{ line: at, cause }], text);
  }
  t.match(refused(whole.slice(0, -20)).message, 'invalid YAML or JSON');
  const longest = Math.max(...lengths().map(({ args: [text] }) => text.length));
  t.ok(longest < whole.length / 4, `the YAML parser saw ${longest} of ${whole.length}`);
  t.equal(parse(slipped("name: 'p700', # YAML")).objects.length, 1500, 'valid YAML stays valid');
});

await t.test('a YAML document past the limit gets no tree', async (t) => {
  const { next } = Parser.prototype;
  let parsed = 0;
  Parser.prototype.next = function (lexeme) {
    parsed++;
    return next.call(this, lexeme);
  };
  t.teardown(() => (Parser.prototype.next = next));
  t.match(refused(`a: [${','.repeat(2e6)}]`).message, 'over 2000000 tokens');
  t.ok(parsed < 1e5, `${parsed} tokens were parsed`);
});

await t.test('only an empty list means no pods', async (t) => {
  for (const text of ['', '\n', '\uFEFF', '# later\n', '---\n---\n', 'null']) {
    t.match(refused(text).message, 'in.yaml: has no objects', JSON.stringify(text));
  }
  t.strictSame(parse('{kind: List, items: []}').objects, []);
  t.match(parse('kind: Service').skipped, [/^in.yaml: skipped Service/]);
});

await t.test("no error holds a secret's value", async (t) => {
  const bodies = [
    'data: {k: hunter2}',
    'data: hunter2',
    'stringData: {k:hunter2}',
    'stringData: {k: [hunter2]}',
    'stringData: {k: 424242}',
    'stringData: {hunter2, hunter2}',
    'stringData:\n  k: |\nhunter2: x',
    ...['*hunter2', '!hunter2', '!a!hunter2', '@hunter2', '"hunter2', '"\\Uhunter2x"']
      .concat(['|hunter2', 'hunter2: x', '"a"hunter2', ']hunter2', '{{hunter2}}'])
      .map((value) => `stringData:\n  k: ${value}\n`),
  ];
  const json = '{"kind": "Secret", "stringData": {"k": "hunter2" "hunter2"}}';
  for (const text of [...bodies.map((body) => SECRET + body), json]) {
    const shown = inspect(refused(text), { depth: null, showHidden: true });
    t.notMatch(shown, /hunter|424242/, JSON.stringify(text));
  }
});

await t.test('limits', async (t) => {
  t.match(refused(Buffer.alloc(2 ** 25 + 1, ' ')).message, 'limit of 32 MiB');
  t.match(refused('['.repeat(1e6) + ']'.repeat(1e6)).message, 'nested more than 100 deep');
  t.match(refused('- '.repeat(1e6)).message, 'nested more than 100 deep');
  t.match(refused(']'.repeat(1e6)).message, 'out of place');
  t.match(refused('a: &a [*a]').message, 'no earlier anchor');
  const doubling = Array.from({ length: 40 }, (_, i) => `k${i + 1}: &a${i + 1} [*a${i}, *a${i}]`);
  t.match(refused(`k0: &a0 x\n${doubling.join('\n')}`).message, 'aliases expand to more than');
  t.match(refused(`[&a ${'x'.repeat(1e6)}${', *a'.repeat(40)}]`).message, 'aliases expand');
});
