import fs from 'node:fs';
import t from 'tap';
import { eventually, isMounted, mountsUnder, scratch } from '../support/index.js';
import { runExample, startExample } from './helpers.js';

t.test('runs each job in a volume of its own, and leaves nothing', async (t) => {
  const root = scratch(t);
  const jobs = ['touch a; echo "first: $(ls)"', 'touch b; echo "second: $(ls)"; exit 3'];
  const { status, output } = await runExample(t, 'job-runner.js', root, ...jobs);
  t.match(output, /^first: a$/m);
  t.match(output, /^second: b$/m);
  t.equal(status, 1, 'a job failed');
  t.same(mountsUnder(root), []);
  t.same(fs.readdirSync(`${root}/pods`), []);
});

t.test('after a crash, it keeps the job that lives and clears the one that ended', async (t) => {
  const dir = scratch(t);
  const root = `${dir}/root`;
  // A job runs until its gate is removed, which the end of the test also does.
  const job = (gate) => {
    fs.writeFileSync(`${dir}/${gate}`, '');
    return `echo work >result; echo "${gate} $$ $PWD"; while [ -e ${dir}/${gate} ]; do sleep 0.1; done`;
  };
  const first = startExample(t, 'job-runner.js', root, job('long'), job('short'));
  const [, , longVolume] = await first.prints(/^long (\d+) (.*)\n/m);
  const [, shortPid, shortVolume] = await first.prints(/^short (\d+) (.*)\n/m);
  await first.crash();
  fs.rmSync(`${dir}/short`);
  await eventually(() => !fs.existsSync(`/proc/${shortPid}/cwd`));
  t.ok(isMounted(shortVolume), 'the crash left an orphan');

  const second = startExample(t, 'job-runner.js', root);
  await second.prints(/adopted/);
  await eventually(() => fs.readdirSync(`${root}/pods`).length === 1);
  t.notOk(isMounted(shortVolume));
  t.equal(fs.readFileSync(`${longVolume}/result`, 'utf8'), 'work\n');

  fs.rmSync(`${dir}/long`);
  t.match(await second.ended, { status: 0, output: /^(job-\S+) adopted\n\1 removed\n$/ });
  t.same(mountsUnder(root), []);
  t.same(fs.readdirSync(`${root}/pods`), []);
});
