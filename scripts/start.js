// `npm start` runs the demo in a throw-away mount namespace. With arguments, it runs the CLI.
import { pathToFileURL } from 'node:url';
import { build } from './lib/checkout.js';
import { LINUX_ONLY, fail, fromRoot } from './lib/tasks.js';
import { runNodeInPrivateNamespace } from './private-namespace.cjs';

if (process.platform !== 'linux') fail(LINUX_ONLY);
await build();

if (process.argv.length === 2) {
  process.exitCode = runNodeInPrivateNamespace([fromRoot('scripts/demo.js')]);
} else {
  // npm has moved to the package's root, but relative paths are meant from where it was run.
  if (process.env.npm_lifecycle_event === 'start') process.chdir(process.env.INIT_CWD ?? '.');
  // In this process, so that signals and the exit status are the CLI's own.
  process.argv[1] = fromRoot('dist/cli/main.js');
  await import(pathToFileURL(process.argv[1]).href);
}
