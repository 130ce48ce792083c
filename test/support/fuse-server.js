// A FUSE server on descriptor 3 that serves the empty directories named by its arguments.
// A name that ends in .img is a file of zeros, which can only be read.
// The structures are those of <linux/fuse.h>, protocol 7.31.
import { read, writeSync } from 'node:fs';
import { constants } from 'node:os';
import { posix } from 'node:path';
import { promisify } from 'node:util';

const DEVICE = 3;
const IN_HEADER_SIZE = 40;
const { ENOENT, ENOSYS } = constants.errno;

/** A node's id is its index. The kernel reserves 0, and 1 is the root. */
const nodes = ['', '/'];
for (const directory of process.argv.slice(2)) {
  for (let path = posix.join('/', directory); !nodes.includes(path); path = posix.dirname(path)) {
    nodes.push(path);
  }
}

/** A zeroed structure with 32-bit values at the given offsets. */
function struct(size, values = {}) {
  const bytes = Buffer.alloc(size);
  for (const [offset, value] of Object.entries(values)) bytes.writeUInt32LE(value, Number(offset));
  return bytes;
}

const attributes = (node) =>
  nodes[node].endsWith('.img')
    ? struct(88, { 0: node, 8: 2 ** 20, 60: 0o100644, 64: 1 })
    : struct(88, { 0: node, 60: 0o40755, 64: 2 });

// Cache timeouts stay zero, so every path walk asks the server.
function lookup(parent, body) {
  const node = nodes.indexOf(posix.join(nodes[parent], body.toString('utf8', 0, body.indexOf(0))));
  return node < 0 ? ENOENT : Buffer.concat([struct(40, { 0: node }), attributes(node)]);
}

function readDirectory(parent, body) {
  const children = nodes.slice(2).filter((path) => posix.dirname(path) === nodes[parent]);
  const offset = body.readUInt32LE(8);
  if (offset >= children.length) return struct(0);
  const name = Buffer.from(posix.basename(children[offset]));
  const fields = { 0: nodes.indexOf(children[offset]), 8: offset + 1, 16: name.length, 20: 4 };
  const entry = struct(24 + Math.ceil(name.length / 8) * 8, fields);
  name.copy(entry, 24);
  return entry;
}

const INIT = 26;
/** By opcode. Each returns the reply's body, or an errno. */
const HANDLERS = {
  1: lookup,
  3: /* GETATTR */ (node) => Buffer.concat([struct(16), attributes(node)]),
  14: /* OPEN */ () => struct(16),
  15: /* READ */ (_node, body) => struct(body.readUInt32LE(16)),
  17: /* STATFS */ () => struct(80, { 40: 4096, 44: 255, 48: 4096 }),
  [INIT]: () => struct(64, { 0: 7, 4: 31, 20: 4096 }),
  27: /* OPENDIR */ () => struct(16),
  28: readDirectory,
  29: /* RELEASEDIR */ () => struct(0),
};
/** FORGET, INTERRUPT and BATCH_FORGET take no reply. */
const ONE_WAY = new Set([2, 36, 42]);

function answer(request) {
  const handler = HANDLERS[request.readUInt32LE(4)];
  const result = handler?.(request.readUInt32LE(16), request.subarray(IN_HEADER_SIZE)) ?? ENOSYS;
  const [errno, body] = typeof result === 'number' ? [result, struct(0)] : [0, result];
  const header = struct(16, { 0: 16 + body.length, 4: -errno >>> 0 });
  request.copy(header, 8, 8, 16);
  try {
    writeSync(DEVICE, Buffer.concat([header, body]));
  } catch (error) {
    // The request was aborted in the meantime.
    if (error.code !== 'ENOENT') throw error;
  }
}

let answersLeft = Infinity;
const swallowed = [];

process.on('message', ({ order, after }) => {
  answersLeft = order === 'silence' ? after : Infinity;
  if (order === 'resume') for (const request of swallowed.splice(0)) answer(request);
  process.send({ done: order, swallowed: swallowed.length });
});

const buffer = Buffer.alloc(2 ** 17);
const readRequest = promisify(read);
for (;;) {
  let bytesRead;
  try {
    ({ bytesRead } = await readRequest(DEVICE, buffer, 0, buffer.length, null));
  } catch (error) {
    // Unmounted. The IPC channel keeps the process alive, so that orders are still acknowledged.
    if (error.code === 'ENODEV') break;
    throw error;
  }
  const request = Buffer.from(buffer.subarray(0, bytesRead));
  const opcode = request.readUInt32LE(4);
  if (ONE_WAY.has(opcode)) continue;
  if (answersLeft-- <= 0) process.send({ swallowed: swallowed.push(request) });
  else answer(request);
  if (opcode === INIT) console.log('ready');
}
