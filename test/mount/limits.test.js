// What a container's seccomp profile and its limit on tasks leave of the library.
import { statSync } from 'node:fs';
import t from 'tap';
import { hungMount, mountTmpfs, needsRoot, scratch } from '../support/index.js';
import { directory, inProcess, refusing, topAt } from './helpers.js';

const OPENAT2 = 437;
const OPTIONAL_CALLS = {
  close_range: 436,
  mount_setattr: 442,
  fchmodat2: 452,
  statmount: 457,
  listmount: 458,
  ...{ x64: { fanotify_init: 300, kcmp: 312 }, arm64: { fanotify_init: 262, kcmp: 272 } }[
    process.arch
  ],
};

t.test('falls back where seccomp answers EPERM', async (t) => {
  const { statmount, listmount } = OPTIONAL_CALLS;
  for (const refused of [Object.values(OPTIONAL_CALLS), [statmount], [listmount]]) {
    const dir = scratch(t);
    const seen = await inProcess(
      async (library, source, target) => {
        await library.mount({ target: source, type: 'tmpfs', options: ['X-mount.mkdir'] });
        await library.bindMount({ source, target, readOnly: true });
        const { holders } = await library.findHolders(source);
        const refs = await library.mountRefs(source);
        return [await library.probeMount(target, { timeoutMs: 60_000 }), refs.length, holders];
      },
      [`${dir}/made/source`, directory(`${dir}/target`)],
      { wrapper: refusing(...refused) },
    );
    t.same(seen, ['mounted', 1, []]);
    t.match(topAt(`${dir}/target`).options, /\bro\b/);
    t.equal(statSync(`${dir}/made`).mode & 0o777, 0o755);
  }
});

t.test('names seccomp where there is no fallback', async (t) => {
  const remove = (library, path) => library.removeTree(path).catch((error) => error.message);
  const wrapper = refusing(OPENAT2);
  t.match(await inProcess(remove, [`${scratch(t)}/tree`], { wrapper }), /^ENOSYS.*seccomp/);
});

t.test("the kernel's own EPERM is no reason to fall back", async (t) => {
  const dir = scratch(t);
  const refusal = await inProcess(
    (library, source, target) =>
      library.mount({ source, target, options: ['bind', 'suid'] }).catch((error) => ({ ...error })),
    [mountTmpfs(`${dir}/source`, { options: ['nosuid'] }), directory(`${dir}/target`)],
    // A user namespace locks the flags of the mounts that it inherits.
    { wrapper: ['unshare', '-Urm'] },
  );
  t.match(refusal, { code: 'EPERM', syscall: 'mount_setattr' });
});

t.test('where no thread can start, calls wait for a busy one', needsRoot('FUSE'), async (t) => {
  const [answers, refusal] = await inProcess(
    async (library, hung) => {
      const { execFileSync } = await import('node:child_process');
      await library.isMountPoint('/');
      const { MountNamespace } = await import('./dist/mount/namespace.js');
      const { step } = await import('./dist/mount/steps.js');
      // The limit on tasks doesn't bind root.
      execFileSync('prlimit', [`--pid=${process.pid}`, '--nproc=1']);
      process.setuid(65534);
      const burst = Array.from({ length: 500 }, () =>
        MountNamespace.own.run([step('readMountInfo')]),
      );
      const outcomes = await Promise.allSettled(burst);
      for (let i = MountNamespace.own.load().threads; i > 0; i--) {
        void MountNamespace.own.run([step('open', `${hung}/${i}`)], { keepAlive: false });
      }
      const message = await library.isMountPoint('/').catch((error) => error.message);
      return [[...new Set(outcomes.map(({ status }) => status))], message];
    },
    [hungMount(t, `${scratch(t)}/hung`).path],
  );
  t.same(answers, ['fulfilled']);
  t.match(refusal, /^EAGAIN.*pthread_create/, 'but not for one that is stuck');
});

t.test('a synchronous call does not queue for a thread', needsRoot('FUSE'), async (t) => {
  const answer = await inProcess(
    (library, hung) => {
      const mounter = library.createMounter({ mountNamespace: '/proc/self/ns/mnt' });
      mounter.isMountPoint(`${hung}/below`).catch(() => {});
      console.log(mounter.isMountPointSync('/'));
      process.exit();
    },
    [hungMount(t, `${scratch(t)}/hung`).path],
    { env: { MOUNTWARDEN_MAX_THREADS: '1' } },
  );
  t.equal(answer, true);
});
