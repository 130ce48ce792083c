// The same pod through the daemon's socket and through a real kubelet, with both roots on one
// disk. It runs under scripts/lab/node.sh. The kubelet's times are from its own log, so they leave
// out the API server and the containers. Ours are the client's, and include the Secret and ConfigMap.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { benchmark } from '../lib/bench.js';
import * as cluster from '../../../test/kubelet/cluster.js';
import { run } from '../../../test/support/index.js';
import { startDaemon, throughSocket } from '../lib/daemon.js';
import { OURS } from '../lib/names.js';
import { checkReady, nameOf, objectsOf } from '../lib/pods.js';
import { interleave, repeat } from '../lib/sampling.js';

const LAB = process.env.S;
const ROOT = `${LAB}/mountwarden`;
const KUBELET = 'kubelet';
const KUBELET_WORK = 'kubelet, without its polling';
const PODS_PER_TURN = 10;
const VOLUMES_IN_POD = 3;
const DAY_MICROS = 86_400e6;

let nextPod = 0;

/** On one connection, as a platform would have. The daemon would close it in the kubelet's turn. */
const ourTurn = (daemon, pods) =>
  repeat(pods, () => throughSocket(daemon, nextPod++)).finally(daemon.hangUp);

/** The kubelet sets up only the volumes that a container mounts. */
function forCluster({ metadata: { name }, spec: { volumes } }) {
  const volumeMounts = volumes.map((volume) => ({
    name: volume.name,
    mountPath: `/${volume.name}`,
  }));
  const containers = [{ name: 'main', ...cluster.IMAGE, volumeMounts }];
  const spec = { ...cluster.ON_NODE, automountServiceAccountToken: false, volumes, containers };
  return { kind: 'Pod', metadata: { name }, spec };
}

function microsOf(line) {
  const [hours, minutes, seconds] = line.split(' ')[1].split(':').map(Number);
  return ((hours * 60 + minutes) * 60 + seconds) * 1e6;
}

const between = (first, last) => (microsOf(last) - microsOf(first) + DAY_MICROS) % DAY_MICROS;

function timesInLog(name) {
  const log = readFileSync(`${LAB}/log/kubelet.log`, 'utf8').split('\n');
  const lines = log.filter((line) => line.includes(`"default/${name}"`));
  const having = (text) => {
    const found = lines.filter((line) => line.includes(text));
    assert(found.length > 0, `The kubelet's log lacks "${text}" for ${name}`);
    return found;
  };
  // Later syncs of the pod repeat these lines, so only the first for each volume counts.
  const lastSetUp = having('MountVolume.SetUp succeeded')[VOLUMES_IN_POD - 1];
  return {
    whole: between(having('SyncLoop ADD')[0], having('All volumes are attached and mounted')[0]),
    working: between(having('operationExecutor.MountVolume started')[0], lastSetUp),
  };
}

async function throughKubelet() {
  const number = nextPod++;
  const name = nameOf(number);
  const [secret, configMap, pod] = objectsOf(number);
  cluster.applyToCluster([secret, configMap, forCluster(pod)]);
  const { metadata } = cluster.runningPod(name);
  checkReady(cluster.KUBELET_ROOT, number, metadata.uid);
  const sample = timesInLog(name);
  cluster.kubectl(['delete', 'pod', name]);
  return sample;
}

await benchmark(async (bench) => {
  const daemon = startDaemon(bench, ROOT);
  await daemon.serving();
  await ourTurn(daemon, bench.isQuick ? 10 : 500);
  await throughKubelet();
  const turns = {
    [OURS]: () => ourTurn(daemon, PODS_PER_TURN),
    [KUBELET]: () => repeat(1, throughKubelet),
  };
  const samples = await interleave(turns, { rounds: bench.isQuick ? 2 : 9, count: 1 });

  const work = 'Pod through the socket, to ready';
  const medians = bench.compare(work, run('kubelet', ['--version']).trim(), {
    [OURS]: samples[OURS],
    [KUBELET]: samples[KUBELET].map(({ whole }) => whole),
    [KUBELET_WORK]: samples[KUBELET].map(({ working }) => working),
  });
  const lead = (peer) => medians[peer] / medians[OURS];
  bench.target(work, '30 × faster than the kubelet', lead(KUBELET), { atLeast: 30 });
  bench.target(work, "faster than the kubelet's work alone", lead(KUBELET_WORK), { over: 1 });
});
