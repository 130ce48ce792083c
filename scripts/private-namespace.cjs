// How tests and the demo get a throw-away mount namespace. CommonJS, so that --require can load it.
const { spawnSync } = require('node:child_process');
const { readlinkSync } = require('node:fs');

/** Holds the namespace that was left, so a stray value in the environment vouches for nothing. */
const OUTER = 'MOUNTWARDEN_OUTER_NAMESPACE';

const currentNamespace = () => readlinkSync('/proc/self/ns/mnt');
const unshareFlags = () => [process.geteuid() === 0 ? '-m' : '-Urm', '--propagation=private'];

function inPrivateNamespace() {
  const outer = process.env[OUTER] ?? '';
  return outer.startsWith('mnt:[') && outer !== currentNamespace();
}

/** Says why this user cannot have a mount namespace, or returns undefined if they can. */
function namespaceProblem() {
  const { error, status, stderr } = spawnSync('unshare', [...unshareFlags(), 'true']);
  if (status === 0) return undefined;
  if (error) return `Cannot run unshare (${error.code}). Install util-linux.`;
  const advice =
    process.geteuid() === 0
      ? 'Root needs CAP_SYS_ADMIN for that. In a container, run with --privileged.'
      : 'Without root that takes a user namespace, and they seem to be off here. Run as root, or\n' +
        'check the sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and\n' +
        'kernel.apparmor_restrict_unprivileged_userns.';
  return `Cannot make a private mount namespace: ${stderr.toString().trim()}\n${advice}`;
}

/** Runs Node in a new private mount namespace, and returns its exit status. */
function runNodeInPrivateNamespace(args, { stdio = 'inherit', env = process.env } = {}) {
  // spawnSync cannot pass signals on, so the kernel ends the child if this process is killed.
  const node = ['setpriv', '--pdeathsig=KILL', process.execPath, ...args];
  const { status } = spawnSync('unshare', [...unshareFlags(), ...node], {
    stdio,
    env: { ...env, [OUTER]: currentNamespace() },
  });
  const problem = status === 0 ? undefined : namespaceProblem();
  if (problem) console.error(problem);
  return status ?? 1;
}

module.exports = { inPrivateNamespace, namespaceProblem, runNodeInPrivateNamespace };
