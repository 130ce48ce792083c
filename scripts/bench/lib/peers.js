// The C and Go programs, which live as long as a benchmark so that their turns can interleave.
//
// A request is one line of tab-separated fields: operations joined by commas, then paths. For each
// path the peer runs each operation, and times it. It replies with one line of
// "NANOSECONDS ANSWER " pairs.
import { spawn } from 'node:child_process';
import { closeSync, existsSync, mkdirSync, openSync, readSync, writeFileSync } from 'node:fs';
import { cleanUp, run, scratch } from '../../../test/support/index.js';
import { fromRoot, whenStale } from '../../lib/tasks.js';

const SOURCES = 'scripts/bench/peers';
const OUTPUT = 'node_modules/.cache/mountwarden-bench';
const GOPATH = '/usr/share/gocode';
const GO_NEEDS = [
  '/usr/bin/go',
  `${GOPATH}/src/github.com/moby/sys/mount`,
  `${GOPATH}/src/k8s.io/utils/mount`,
];

export const GO_ABSENT =
  "moby/sys and Kubernetes' mounter are skipped. They need Debian's golang-go, " +
  'golang-github-moby-sys-dev and golang-k8s-utils-dev.';

async function compile(source, make) {
  const input = `${SOURCES}/${source}`;
  const output = `${OUTPUT}/${source.split('.')[0]}`;
  mkdirSync(fromRoot(OUTPUT), { recursive: true });
  await whenStale({ inputs: [input], outputs: [output], stamp: `${output}.stamp` }, () =>
    make(fromRoot(input), fromRoot(output)),
  );
  return fromRoot(output);
}

/** Node's own pipes don't block. */
function blockingPipe(path) {
  run('mkfifo', [path]);
  const bothEnds = openSync(path, 'r+');
  const ends = { reader: openSync(path, 'r'), writer: openSync(path, 'w') };
  closeSync(bothEnds);
  return ends;
}

/**
 * Gives the function that makes a request. It blocks, so that mountwarden gets no turn of the event
 * loop in which to digest a peer's change before the clock starts.
 */
function start(t, program, args = []) {
  const directory = scratch(t);
  const requests = blockingPipe(`${directory}/requests`);
  const replies = blockingPipe(`${directory}/replies`);
  spawn(program, args, { stdio: [requests.reader, replies.writer, 'inherit'] });
  closeSync(requests.reader);
  closeSync(replies.writer);
  cleanUp(t, () => [requests.writer, replies.reader].forEach((fd) => closeSync(fd)));

  const buffer = Buffer.alloc(2 ** 16);
  return (operations, paths) => {
    writeFileSync(requests.writer, `${operations.join(',')}\t${paths.join('\t')}\n`);
    let reply = '';
    while (!reply.endsWith('\n')) {
      const size = readSync(replies.reader, buffer);
      if (size === 0) throw new Error(`${program} ended during ${operations.join(', ')}`);
      reply += buffer.toString('latin1', 0, size);
    }
    const numbers = reply.split(' ').map(Number);
    let at = 0;
    const next = () => ({ micros: numbers[at++] / 1000, answer: numbers[at++] });
    return paths.map(() => operations.map(next));
  };
}

export async function startFloor(t) {
  const make = (input, output) => run('cc', ['-O2', '-Wall', '-o', output, input]);
  return start(t, await compile('floor.c', make));
}

/** Undefined where Go or its libraries are absent. */
export async function startGoPeers(t) {
  if (!GO_NEEDS.every((path) => existsSync(path))) return undefined;
  const env = { ...process.env, GO111MODULE: 'off', GOPATH };
  const make = (input, output) => run('/usr/bin/go', ['build', '-o', output, input], { env });
  const program = await compile('peers.go', make);
  return { moby: start(t, program, ['moby']), kubernetes: start(t, program, ['kubernetes']) };
}
