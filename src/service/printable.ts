// Controls, bytes that are not UTF-8, line separators and the marks that reorder text. A property
// escape such as \p{Cc} would cost a millisecond at every start.
// oxlint-disable-next-line no-control-regex
const UNSAFE = /[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\udc80-\udcff]/gu;
const NAMED: Partial<Record<string, string>> = { '\n': '\\n', '\t': '\\t', '\r': '\\r' };

/** Any user can name a process or a path, and must not be able to drive root's terminal by it. */
export function printable(text: string): string {
  return text.replace(UNSAFE, (character) => {
    const code = character.charCodeAt(0);
    const isByte = code < 0x80 || code >= 0xdc80;
    const digits = (isByte ? code & 0xff : code).toString(16).padStart(isByte ? 2 : 4, '0');
    return NAMED[character] ?? `\\${isByte ? 'x' : 'u'}${digits}`;
  });
}

/** JSON.stringify leaves DEL, the C1 controls and the reordering marks as they are. */
export function printableJson(json: string): string {
  return json.replace(UNSAFE, (character) =>
    character === '\n' ? character : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
