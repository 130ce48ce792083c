// npm's install step: keep the prebuilt addon if it loads here, and compile one if not.
import { existsSync } from 'node:fs';
import { buildAddon } from './lib/addon.js';
import { LINUX_ONLY, capture, fail, fromRoot } from './lib/tasks.js';

// In a child, since a binary made for another system may crash whatever loads it.
const loadAddon = () => capture(process.execPath, ['-e', 'require("node-gyp-build")(".")']);

async function ensureAddon() {
  try {
    await loadAddon();
  } catch {
    await buildAddon();
    await loadAddon();
  }
}

// A clone is built by `prepare`, which npm runs next.
const isClone = existsSync(fromRoot('src'));

if (process.platform !== 'linux') {
  // Not a failure: a project that depends on mountwarden can still be edited and type-checked.
  console.error(`${LINUX_ONLY} Its addon was not built, and importing it will fail.`);
} else if (!isClone) {
  await ensureAddon().catch((error) => fail(error.message));
}
