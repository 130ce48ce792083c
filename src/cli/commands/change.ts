/** apply and delete. */
import {
  ApiError,
  MAX_BODY_BYTES,
  type ChangeReport,
  type DaemonStatus,
} from '../../daemon/protocol.js';
import type { ObjectRef } from '../../spec/objects.js';
import { Client } from '../client.js';
import type { RootOptions } from '../define.js';
import { formatDuration } from '../duration.js';
import { EXIT, UsageError, write } from '../exit.js';
import { complain, counted, isTerminal, print, printJson, printable } from '../output.js';
import { printVolumes, waitsOf } from '../status-view.js';

export interface ChangeOptions extends RootOptions {
  filename?: string[] | undefined;
  namespace?: string | undefined;
  wait: boolean;
  timeout: number;
  json?: boolean | undefined;
}

const KINDS: [RegExp, ObjectRef['kind']][] = [
  [/^(po|pods?)$/i, 'Pod'],
  [/^secrets?$/i, 'Secret'],
  [/^(cm|configmaps?)$/i, 'ConfigMap'],
  [/^(pvs?|persistentvolumes?)$/i, 'PersistentVolume'],
  [/^(pvcs?|persistentvolumeclaims?)$/i, 'PersistentVolumeClaim'],
];

const WAITS_AT_ONCE = 64;
const PROGRESS_MS = 500;
const CLEAR_LINE = '\r\x1b[K';

/** Read here, and not by the daemon alone, so that errors name the file and the line. */
async function readFiles(paths: readonly string[]) {
  const { combineManifests, readManifests } = await import('../../spec/manifest-files.js');
  const manifests = [];
  for (const path of paths) manifests.push(await readManifests(path));
  const manifest = combineManifests(manifests);
  for (const note of manifest.skipped) complain(printable(note));
  if (manifest.objects.length === 0)
    throw new UsageError(`there are no objects in ${paths.join(', ')}`);
  return manifest;
}

const nameOf = ({ namespace, name }: { namespace?: string | undefined; name: string }): string =>
  `${namespace}/${name}`;

/** A terminal gets one line that changes. Anything else gets each reason once. */
function showProgress(read: () => Promise<DaemonStatus>, left: () => number): () => void {
  const seen = new Set<string>();
  let isOver = false;
  const show = async (): Promise<void> => {
    const waits = waitsOf(await read()).map((line) =>
      printable(line.replace(/ \(attempt .*$/, '')),
    );
    if (isOver) return;
    if (isTerminal(2)) {
      const line = `waiting for ${counted(left(), 'pod')}. ${waits[0] ?? ''}`;
      write(2, CLEAR_LINE + line.slice(0, (process.stderr.columns || 80) - 1));
    } else {
      for (const line of waits)
        if (!seen.has(line) && seen.add(line)) write(2, `waiting for ${line}\n`);
    }
    timer.refresh();
  };
  const timer = setTimeout(() => void show().catch(() => undefined), PROGRESS_MS);
  return () => {
    isOver = true;
    clearTimeout(timer);
    if (isTerminal(2)) write(2, CLEAR_LINE);
  };
}

/** Gives the pods as they are at the end, and what went wrong if anything did. */
async function waitForPods(
  client: Client,
  pods: ObjectRef[],
  until: 'ready' | 'gone',
  timeoutMs: number,
) {
  const left = new Set(pods.map(nameOf));
  const statusOf = async (names: ReadonlySet<string>): Promise<DaemonStatus> => {
    const status = await client.call<DaemonStatus>('GET', '/v1/status');
    return { ...status, pods: status.pods.filter((pod) => names.has(nameOf(pod))), devices: [] };
  };
  const endsAt = performance.now() + timeoutMs;
  const queue = [...left];
  let failure: string | undefined;
  const work = async (): Promise<void> => {
    for (let name = queue.shift(); name !== undefined; name = queue.shift()) {
      const waitMs = Math.max(0, Math.round(endsAt - performance.now()));
      try {
        await client.call('GET', `/v1/pods/${name}/wait?until=${until}&timeoutMs=${waitMs}`, {
          waitMs,
        });
        left.delete(name);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.code === 'ETIMEDOUT') failure = `timed out after ${formatDuration(timeoutMs)}`;
        else failure ??= error.code === 'PodFailed' ? 'a pod has failed' : error.message;
      }
    }
  };
  const endProgress = showProgress(
    () => statusOf(left),
    () => left.size,
  );
  await Promise.all(Array.from({ length: WAITS_AT_ONCE }, work)).finally(endProgress);

  const status = await statusOf(new Set(pods.map(nameOf)));
  const state = until === 'ready' ? 'not ready' : 'still there';
  const lines = [`${failure}. These are ${state}:`, ...waitsOf(status)];
  return { pods: status.pods, complaint: failure && lines.map(printable).join('\n') };
}

async function finish(
  client: Client,
  report: ChangeReport,
  until: 'ready' | 'gone',
  options: ChangeOptions,
): Promise<number> {
  if (!options.json) {
    print(
      report.objects
        .map(
          ({ kind, name, result }) =>
            `${kind.toLowerCase()}/${name} ${result === 'absent' ? 'was not there' : result}`,
        )
        .join('\n'),
    );
  }
  const pods = report.objects.filter(({ kind, result }) => kind === 'Pod' && result !== 'absent');
  const outcome =
    options.wait && pods.length > 0
      ? await waitForPods(client, pods, until, options.timeout)
      : undefined;
  if (options.json) printJson({ ...report, pods: outcome?.pods });
  else if (until === 'ready' && outcome?.pods.length) {
    print('');
    printVolumes(outcome.pods);
  }
  if (outcome?.complaint) complain(outcome.complaint);
  return outcome?.complaint ? EXIT.failed : EXIT.done;
}

export async function apply(options: ChangeOptions): Promise<number> {
  const body = JSON.stringify((await readFiles(options.filename ?? [])).documents);
  if (Buffer.byteLength(body) > MAX_BODY_BYTES) {
    throw new UsageError(
      `the objects are over the limit of ${MAX_BODY_BYTES / 2 ** 20} MiB for one apply`,
    );
  }
  const client = await Client.connect(options);
  return finish(client, await client.call('POST', '/v1/objects', { body }), 'ready', options);
}

async function refsFrom(
  word: string | undefined,
  names: string[],
  { filename, namespace }: ChangeOptions,
): Promise<ObjectRef[]> {
  if (filename) {
    if (word !== undefined || namespace !== undefined)
      throw new UsageError('give -f alone, or KIND NAME and -n');
    const { refOf } = await import('../../spec/objects.js');
    return (await readFiles(filename)).objects.map(refOf);
  }
  // kubectl also takes pod/web.
  const pairs = word?.includes('/')
    ? [word, ...names].map((each) => each.split(/\/(.*)/s))
    : names.map((name) => [word, name]);
  if (pairs.length === 0) throw new UsageError('say what to delete: KIND NAME, or -f FILE');
  return pairs.map(([spelling = '', name = '']) => {
    const kind = KINDS.find(([pattern]) => pattern.test(spelling))?.[1];
    if (!kind) throw new UsageError(`"${spelling}" is not pod, secret, configmap, pv or pvc`);
    return { kind, name, namespace };
  });
}

export async function remove(
  kind: string | undefined,
  names: string[],
  options: ChangeOptions,
): Promise<number> {
  const body = JSON.stringify(await refsFrom(kind, names, options));
  const client = await Client.connect(options);
  return finish(client, await client.call('POST', '/v1/delete', { body }), 'gone', options);
}
