import { constants, createReadStream } from 'node:fs';
import { open, readdir, stat } from 'node:fs/promises';
import { getSystemErrorMap } from 'node:util';
import { Collector, type Manifest } from '../collector.js';
import { ManifestError } from '../errors.js';
import { checkFileSize, parseManifest } from './manifest-text.js';

const STDIN_NAME = 'standard input';

/** Reads a file, a pipe, the manifest files of a folder, or standard input for `-`. */
export async function readManifests(path: string): Promise<Manifest> {
  if (path === '-') return readStream(process.stdin, STDIN_NAME);
  const stats = await explained(path, stat(path));
  if (stats.isFIFO()) return readStream(createReadStream(path), path);
  if (!stats.isDirectory()) return readManifestFile(path);

  const collector = new Collector();
  for (const file of await listManifestFiles(path)) {
    const read = await readManifestFile(file).catch((error: unknown) => {
      if (error instanceof ManifestError) return error;
      throw error;
    });
    if (read instanceof ManifestError) for (const each of read.problems) collector.addProblem(each);
    else collector.addManifest(read);
  }
  return collector.finish();
}

/** Editors' leftovers (`.a.yaml.swp`, `a.yaml~`, `#a.yaml#`, `.#a.yaml`) all fail this test. */
export function isManifestFileName(name: string): boolean {
  return !name.startsWith('.') && /\.(?:ya?ml|json)$/i.test(name);
}

/** The paths of a folder's manifest files, sorted. Subfolders are not searched. */
export async function listManifestFiles(folder: string): Promise<string[]> {
  const names = await explained(folder, readdir(folder));
  // path.join would resolve `link/..` as text, which is not where the kernel just looked.
  const prefix = folder.endsWith('/') ? folder : `${folder}/`;
  return names
    .filter(isManifestFileName)
    .toSorted()
    .map((name) => prefix + name);
}

/** Reads one regular file, through symlinks. A dangling one is an error, not an absent file. */
export async function readManifestFile(path: string): Promise<Manifest> {
  return parseManifest(await readManifestBytes(path), path);
}

export function readManifestBytes(path: string): Promise<Uint8Array> {
  return explained(path, readRegularFile(path));
}

/** Joins the results of `readManifestFile`, and refuses an object or a uid that is there twice. */
export function combineManifests(manifests: Iterable<Manifest>): Manifest {
  const collector = new Collector();
  for (const manifest of manifests) collector.addManifest(manifest);
  return collector.finish();
}

async function readRegularFile(file: string): Promise<Uint8Array> {
  // Without O_NONBLOCK, opening a FIFO waits for a writer.
  const handle = await open(file, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  try {
    const before = await handle.stat();
    if (!before.isFile()) throw new ManifestError([{ file, cause: 'is not a regular file' }]);
    checkFileSize(before.size, file);
    const bytes = await handle.readFile();
    const after = await handle.stat();
    if (after.size !== before.size || after.mtimeMs !== before.mtimeMs) {
      throw new ManifestError([{ file, cause: 'changed while it was being read' }]);
    }
    return bytes;
  } finally {
    await handle.close();
  }
}

async function readStream(stream: AsyncIterable<Uint8Array>, file: string): Promise<Manifest> {
  return parseManifest(await explained(file, readToEnd(stream, file)), file);
}

async function readToEnd(stream: AsyncIterable<Uint8Array>, file: string): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of stream) {
    size += chunk.length;
    checkFileSize(size, file);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Turns a failed system call into a problem with `file`. */
async function explained<Result>(file: string, work: Promise<Result>): Promise<Result> {
  try {
    return await work;
  } catch (error) {
    const errno = error instanceof Error && 'errno' in error ? error.errno : undefined;
    const known = typeof errno === 'number' ? getSystemErrorMap().get(errno) : undefined;
    if (!known) throw error;
    const [code, description] = known;
    throw new ManifestError([{ file, cause: `can't be read: ${description} (${code})` }]);
  }
}
