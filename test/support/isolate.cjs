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
  const args = [...process.execArgv, ...process.argv.slice(1)];
  process.exit(runNodeInPrivateNamespace(args, { stdio, env }));
}
