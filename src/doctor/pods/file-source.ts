import { fstatSync, type Stats } from 'node:fs';
import { open } from 'node:fs/promises';
import { text as readStream } from 'node:stream/consumers';
import { messageOf, UsageError } from '../../base/errors.js';
import { textAt } from '../json.js';
import * as podList from './pod-list.js';

function parse(text: string, takenMs: number, node: string | undefined): podList.PodList {
  const document: unknown = JSON.parse(text);
  const { pods, hasMore } = podList.readPage(document);
  const doubt = (): string | undefined => {
    if (hasMore) return 'the pod list is one page of a longer one';
    // The API server's own answer is a PodList, and is believed even if it is empty.
    if (pods.length === 0 && textAt(document, 'kind') !== 'PodList') {
      return 'the pod list is empty, which is also what kubectl prints when it fails';
    }
    const isKnown = node === undefined || pods.some(({ nodeName }) => nodeName === node);
    return isKnown ? undefined : `no pod in the list is on node ${node}`;
  };
  const namespaces = new Set(pods.map(({ namespace }) => namespace));
  const soleNamespace = namespaces.size === 1 ? pods[0]?.namespace : undefined;
  return { pods: podList.byUid(pods), doubt: doubt(), takenMs, soleNamespace };
}

/** A pipe's list is taken to be as new as the moment that reading it starts. */
const timeOf = (stats: Stats): number =>
  Math.min(stats.isFile() ? stats.mtimeMs : Infinity, Date.now());

/** The output of `kubectl get pods -A -o json`, in a file or with "-" on standard input. */
export async function openFileSource(
  path: string,
  node: string | undefined,
): Promise<podList.PodSource> {
  const origin = path === '-' ? 'standard input' : path;
  let last: { version: string | undefined; list: podList.PodList } | undefined;

  const read = async (): Promise<podList.PodList> => {
    // A pipe can be read only once.
    if (last && last.version === undefined) return last.list;
    if (path === '-') {
      const takenMs = timeOf(fstatSync(0));
      last = { version: undefined, list: parse(await readStream(process.stdin), takenMs, node) };
      return last.list;
    }
    const file = await open(path);
    try {
      const stats = await file.stat();
      const version = stats.isFile() ? `${stats.ino} ${stats.size} ${stats.ctimeMs}` : undefined;
      if (last && last.version === version) return last.list;
      const takenMs = timeOf(stats);
      last = { version, list: parse(await file.readFile('utf8'), takenMs, node) };
      return last.list;
    } finally {
      await file.close();
    }
  };
  const explain = (error: unknown): string =>
    `the pod list in ${origin} can't be used: ${messageOf(error)}`;

  await read().catch((error: unknown) => {
    throw new UsageError(`${explain(error)}. Give it \`kubectl get pods -A -o json\``);
  });
  const list = () => read().catch((error: unknown) => podList.doubtful(explain(error)));
  return { origin, node, list };
}
