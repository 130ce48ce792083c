/** Staging directories that have nothing mounted on or in them. */
import type { MountTable } from '../../mount/table/mount-table.js';
import { caseOf, type Case } from '../finding.js';
import type { KubeletRoot } from '../kubelet-root.js';
import { listIfThere } from '../survey/directories.js';

export async function bareStagingDirectories(
  { plugins }: KubeletRoot,
  table: MountTable,
): Promise<{ path: string; hasFiles: boolean }[]> {
  const listAll = async (paths: string[], limit?: number) =>
    plugins.run(paths.map((path) => listIfThere(path, limit))).catch(() => []);
  const descend = async (paths: string[]): Promise<string[]> => {
    const lists = await listAll(paths);
    return paths.flatMap((path, index) => lists[index]?.map((name) => `${path}/${name}`) ?? []);
  };
  const kinds = await descend(['kubernetes.io']);
  const csi = await descend(await descend(kinds.filter((path) => path.endsWith('/csi'))));
  const inTree = await descend(kinds.map((path) => `${path}/mounts`));
  const paths = [
    ...csi.map((path) => `${path}/globalmount`),
    // EBS nests its volumes below aws/ and a zone.
    ...inTree.filter((path) => !path.endsWith('/aws')),
  ];
  const lists = await listAll(paths, 1);
  return paths.flatMap((path, index) => {
    const names = lists[index];
    const whole = `${plugins.path}/${path}`;
    // Some drivers mount on a directory of their own in there, beside files of their own.
    if (!names || table.under(whole).length > 0) return [];
    return { path: whole, hasFiles: names.length > 0 };
  });
}

export function bareStagingCase(path: string): Case {
  return caseOf(path, [
    {
      kind: 'FilesUnderMountPoint',
      path,
      cause:
        'Nothing is mounted at this staging directory, yet it holds files. ' +
        "A pod has written to the node's disk in place of its volume, or still does.",
      next: 'Stop the pods that use the volume, then move the files to where they belong.',
    },
  ]);
}
