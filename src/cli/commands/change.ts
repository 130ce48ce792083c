/** apply and delete. */
import { UsageError } from '../../base/errors.js';
import { MAX_BODY_BYTES, type ChangeReport, type ObjectResult } from '../../daemon/api/protocol.js';
import type { ObjectRef } from '../../drivers/kubernetes/objects.js';
import { Client } from '../client.js';
import type { RootOptions } from '../define.js';
import { EXIT } from '../exit.js';
import { complain, print, printJson, printable } from '../output.js';
import { printVolumes } from '../status-view.js';
import { complaintAboutUpdates, waitForPods } from '../wait-for-pods.js';

interface ChangeOptions extends RootOptions {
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

/** Read here, and not by the daemon alone, so that errors name the file and the line. */
async function readFiles(paths: readonly string[]) {
  const { combineManifests, readManifests } =
    await import('../../frontends/pods/manifests/text/manifest-files.js');
  const manifests = [];
  for (const path of paths) manifests.push(await readManifests(path));
  const manifest = combineManifests(manifests);
  for (const note of manifest.skipped) complain(printable(note));
  if (manifest.objects.length === 0)
    throw new UsageError(`there are no objects in ${paths.join(', ')}`);
  return manifest;
}

async function finish(
  client: Client,
  report: ChangeReport,
  until: 'ready' | 'gone',
  options: ChangeOptions,
): Promise<number> {
  const lineOf = ({ kind, name, result }: ObjectResult): string =>
    `${kind.toLowerCase()}/${name} ${result === 'absent' ? 'was not there' : result}`;
  if (!options.json) print(report.objects.map(lineOf).join('\n'));
  const pods = report.objects.filter(({ kind, result }) => kind === 'Pod' && result !== 'absent');
  const endsAt = performance.now() + options.timeout;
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
  const leftMs = options.wait ? endsAt - performance.now() : undefined;
  const stale = until === 'ready' && (await complaintAboutUpdates(client, report, leftMs));
  if (stale) complain(stale);
  return outcome?.complaint || (stale && options.wait) ? EXIT.failed : EXIT.done;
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
    const { refOf } = await import('../../drivers/kubernetes/objects.js');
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
