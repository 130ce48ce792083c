import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

declare const kind: unique symbol;
type Opaque<Name> = { readonly [kind]: Name };

/** An open descriptor, owned by the addon. */
export type Handle = Opaque<'handle'>;
export type ThreadPool = Opaque<'pool'>;
export type WalkProgress = Opaque<'progress'>;
type Dispatcher = Opaque<'dispatcher'>;

export interface Failure {
  errno: number;
  syscall: string;
  path: string;
  detail: string;
}

export interface PackedTable {
  text: string;
  numbers: Float64Array;
}

/** Whether a batch runs in a child process, or the paths whose lookup decides that. */
export type Isolation = boolean | readonly string[];
export type BatchOutcome = unknown[] | Failure;

export interface Addon {
  createPool(mountNamespace: string | null, maxThreads: number): ThreadPool | Failure;
  closePool(pool: ThreadPool): void;
  poolLoad(pool: ThreadPool): { threads: number; stuck: number };
  createDispatcher(deliver: (ticketsAndOutcomes: (number | BatchOutcome)[]) => void): Dispatcher;
  keepAlive(dispatcher: Dispatcher, wanted: boolean): void;
  submit(
    dispatcher: Dispatcher,
    pool: ThreadPool,
    ticket: number,
    calls: readonly unknown[],
    isolation: Isolation,
    deadlineMs: number,
    progress: WalkProgress | undefined,
  ): void;
  runSync(pool: ThreadPool, calls: readonly unknown[]): BatchOutcome;
  isMountPointSync(path: string): boolean | Failure;
  parseMountInfo(text: string | Uint8Array): PackedTable | Failure;
  /** Calls in flight keep the descriptor until they end. Closing twice is harmless. */
  closeHandle: (handle: Handle) => void;
  /** The number, for passing to a child process. The handle must stay open meanwhile. */
  descriptorOf: (handle: Handle) => number;
  createProgress(): WalkProgress;
  entriesVisited(progress: WalkProgress): number;
  cancel(progress: WalkProgress): void;
  /** Whether MOUNTWARDEN_WITHOUT forces the fallback for a kernel feature. */
  isWithheld: (feature: string) => boolean;
}

function load(): Addon {
  if (process.platform !== 'linux') {
    throw new Error(`mountwarden needs Linux 5.8 or later, and this is ${process.platform}.`);
  }
  const packageRoot = fileURLToPath(new URL('../../..', import.meta.url));
  const findAddon = createRequire(import.meta.url)('node-gyp-build') as (root: string) => Addon;
  try {
    return findAddon(packageRoot);
  } catch (cause) {
    throw new Error(
      "mountwarden's native addon is missing or can't be loaded. " +
        'Build it with `npm rebuild mountwarden`, which needs g++, make and cmake.',
      { cause },
    );
  }
}

export const addon = load();
