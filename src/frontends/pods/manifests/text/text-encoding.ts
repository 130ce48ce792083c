import { ManifestError } from '../errors.js';

/** Decodes UTF-8 or UTF-16, and returns text with `\n` line ends and no byte order marks. */
export function decodeText(bytes: Uint8Array, file: string): string {
  const encoding = detectEncoding(bytes);
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    const lossy = new TextDecoder(encoding).decode(bytes);
    const line = lineAt(lossy, lossy.indexOf('\uFFFD'));
    const cause = `is not valid ${encoding.toUpperCase()}. Save the file as UTF-8`;
    throw new ManifestError([{ file, line, cause }]);
  }
  // Files joined with `cat` keep their marks, each at the start of a line.
  text = text.replace(/\r\n?/g, '\n').replaceAll('\n\uFEFF', '\n');

  // YAML allows no control characters, and a crash can leave a file's end filled with NULs.
  const control = text.search(/[^\t\n -\uFFFF]/);
  if (control >= 0) {
    const cause = 'has a control character: the file is damaged, or is not UTF-8 or UTF-16 text';
    throw new ManifestError([{ file, line: lineAt(text, control), cause }]);
  }
  return text;
}

/** With no mark, a manifest starts with an ASCII character, half of which is zero in UTF-16. */
function detectEncoding([first, second]: Uint8Array): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return 'utf-16le';
  if ((first === 0xfe && second === 0xff) || (first === 0 && second !== 0)) return 'utf-16be';
  return 'utf-8';
}

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf('\n'); at >= 0 && at < offset; at = text.indexOf('\n', at + 1)) line++;
  return line;
}
