import type { Namespace, WaitOptions } from './namespace.js';
export interface Holder {
  pid: number;
  command: string;
  how: string;
}
export interface HolderReport {
  holders: Holder[];
  complete: boolean;
}
export function findHolders(_n: Namespace, _p: string, _o: WaitOptions): Promise<HolderReport> {
  return Promise.resolve({ holders: [], complete: false });
}
