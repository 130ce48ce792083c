// Loading this file starts the program again in a private mount namespace, unless it is in one.
const {
  inPrivateNamespace,
  runNodeInPrivateNamespace,
} = require('../../scripts/private-namespace.cjs');

if (!inPrivateNamespace()) {
  const stdio = [0, 1, 2];
  const env = { ...process.env };
  // The tap runner announces timeouts over IPC, and Node has taken the variable that names it.
  if (process.channel) env.NODE_CHANNEL_FD = String(stdio.push(process.channel.fd) - 1);

  // tap's loaders cost a second for each file, and for each Node process that a test starts.
  // Plain JavaScript needs them only to measure coverage.
  const isNeeded = (option) => env._TAPJS_PROCESSINFO_COVERAGE_ === '1' || !/@tapjs/.test(option);
  if (!isNeeded(env.NODE_OPTIONS ?? '')) {
    env.NODE_OPTIONS = env.NODE_OPTIONS.match(/(?:"[^"]*"|\S)+/g)
      .filter(isNeeded)
      .join(' ');
  }
  const args = [...process.execArgv.filter(isNeeded), ...process.argv.slice(1)];
  process.exit(runNodeInPrivateNamespace(args, { stdio, env }));
}
