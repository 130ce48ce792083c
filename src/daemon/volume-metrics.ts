/** The daemon's metrics. Those that mean what one of the kubelet's does have its name. */
import type { Engine } from '../manager/engine.js';
import type { Interceptor, Operation } from '../manager/intercept.js';
import type { Status, VolumeEvent } from '../manager/status.js';
import type { Metrics, Sample } from '../service/metrics.js';
import type { Catalog } from './catalog.js';
import { addQuarantineMetrics } from './quarantine-metrics.js';
import { addUsageMetrics } from './usage-metrics.js';

/** The kubelet's, and below them those that a mount without exec needs. */
const BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600];

const OPERATION_NAMES: Partial<Record<Operation['name'], string>> = {
  setUp: 'volume_mount',
  tearDown: 'volume_unmount',
  stage: 'mount_device',
  unstage: 'unmount_device',
};

export function timeOperations(metrics: Metrics): Interceptor {
  const observe = metrics.histogram(
    {
      name: 'storage_operation_duration_seconds',
      help: 'How long each attempt at a storage operation took.',
      labelNames: ['volume_plugin', 'operation_name', 'status'],
    },
    BUCKETS,
  );
  return async ({ name, plugin }, run) => {
    const operation_name = OPERATION_NAMES[name];
    if (!operation_name) return run();
    const startedAt = performance.now();
    let status = 'fail-unknown';
    try {
      const result = await run();
      status = 'success';
      return result;
    } finally {
      observe(
        { volume_plugin: plugin, operation_name, status },
        (performance.now() - startedAt) / 1000,
      );
    }
  };
}

export function countEvents(metrics: Metrics): (event: VolumeEvent) => void {
  const countDetach = metrics.counter({
    name: 'mountwarden_lazy_detaches_total',
    help: 'Mounts that were detached lazily.',
  });
  const countWarning = metrics.counter({
    name: 'mountwarden_warnings_total',
    help: 'Warning events.',
    labelNames: ['reason'],
  });
  return ({ type, reason }) => {
    if (reason === 'LazilyDetached') countDetach();
    if (type === 'Warning') countWarning({ reason });
  };
}

function* volumeCounts({ pods }: Status): Iterable<Sample> {
  for (const { plugin: plugin_name, phase } of pods.flatMap(({ volumes }) => volumes)) {
    const isDesired = phase !== 'terminating' && phase !== 'recovered';
    const isActual = phase !== 'pending' && phase !== 'failed';
    yield [{ plugin_name, state: 'desired_state_of_world' }, Number(isDesired)];
    yield [{ plugin_name, state: 'actual_state_of_world' }, Number(isActual)];
  }
}

/** Those that have failed at least once, or wait for an object. */
function stuckVolumes({ pods }: Status): Sample[] {
  const isUnderWay = (reason: string) => ['SettingUp', 'TearingDown', 'Replacing'].includes(reason);
  return pods
    .flatMap(({ volumes }) => volumes)
    .flatMap(({ phase, reason, attempts }): Sample[] =>
      phase === 'ready' || !reason || (attempts === 0 && isUnderWay(reason))
        ? []
        : [[{ phase, reason }, 1]],
    );
}

function staleVolumes({ pods }: Status): Sample[] {
  return pods
    .flatMap(({ volumes }) => volumes)
    .flatMap(({ stale }): Sample[] => (stale ? [[{ reason: stale.reason }, 1]] : []));
}

export function addVolumeMetrics(metrics: Metrics, engine: Engine, catalog: Catalog): void {
  let status: Status = { pods: [], devices: [] };
  metrics.beforeScrape(() => void (status = engine.status()));
  const gauge = (
    name: string,
    help: string,
    read: () => number | Iterable<Sample>,
    ...labelNames: string[]
  ) => metrics.gauge({ name, help, labelNames }, read);
  const byPhase = (items: { phase: string }[]) => items.map(({ phase }): Sample => [{ phase }, 1]);
  const { namespace } = engine.root.place;

  gauge(
    'volume_manager_total_volumes',
    'Volumes that are wanted, and that are there.',
    () => volumeCounts(status),
    'plugin_name',
    'state',
  );
  gauge('mountwarden_pods', 'Pods, by phase.', () => byPhase(status.pods), 'phase');
  gauge('mountwarden_devices', 'Devices, by phase.', () => byPhase(status.devices), 'phase');
  gauge(
    'mountwarden_stuck_volumes',
    'Volumes that wait or have failed, by reason.',
    () => stuckVolumes(status),
    'phase',
    'reason',
  );
  gauge(
    'mountwarden_stale_volumes',
    'Volumes that kept their old contents when an update failed, by reason.',
    () => staleVolumes(status),
    'reason',
  );
  gauge('mountwarden_threads', 'Threads for system calls.', () => namespace.load().threads);
  gauge(
    'mountwarden_stuck_threads',
    'Threads that have been in one call for over 2 s.',
    () => namespace.load().stuck,
  );
  gauge(
    'mountwarden_operations_running',
    'Operations in flight.',
    () => engine.reconciler.load().running,
  );
  gauge(
    'mountwarden_operations_queued',
    'Operations that wait for a slot.',
    () => engine.reconciler.load().queued,
  );
  gauge(
    'mountwarden_desired_state_problems',
    'Problems with manifests and stored objects.',
    () => catalog.problems.length,
  );
  gauge('mountwarden_desired_state_complete', '1 once all of desired state has been read.', () =>
    Number(catalog.isComplete),
  );

  metrics.counter({
    name: 'reconstruct_volume_operations_total',
    help: 'Volumes that were found at start.',
  })(
    {},
    engine.status().pods.reduce((count, { volumes }) => count + volumes.length, 0),
  );
  addUsageMetrics(metrics, engine);
  addQuarantineMetrics(metrics, engine.root.place);
}
