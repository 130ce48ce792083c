/** The daemon's metrics. Those that mean what one of the kubelet's does have its name. */
import type { Engine } from '../../frontends/pods/engine.js';
import type { Around, OperationName } from '../../core/workspace.js';
import type { VolumeEvent } from '../../frontends/pods/events.js';
import { inSlices, type Sliced } from '../../base/slices.js';
import { Tally, type Metrics, type Sample } from '../../service/metrics.js';
import type { Catalog } from '../catalog/catalog.js';
import { mapInSlices } from '../each.js';
import { addQuarantineMetrics } from './quarantine-metrics.js';
import { addUsageMetrics } from './usage-metrics.js';

/** The kubelet's, and below them those that a mount without exec needs. */
const BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600];

const OPERATION_NAMES: Record<OperationName, string> = {
  setUp: 'volume_mount',
  tearDown: 'volume_unmount',
  stage: 'mount_device',
  unstage: 'unmount_device',
};

export function timeOperations(metrics: Metrics): Around {
  const observe = metrics.histogram(
    {
      name: 'storage_operation_duration_seconds',
      help: 'How long each attempt at a storage operation took.',
      labelNames: ['volume_plugin', 'operation_name', 'status'],
    },
    BUCKETS,
  );
  return async (name, plugin, run) => {
    const operation_name = OPERATION_NAMES[name];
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

const isUnderWay = (reason: string) => ['SettingUp', 'TearingDown', 'Replacing'].includes(reason);

const noCounts = () => ({
  pods: new Tally(),
  devices: new Tally(),
  volumes: new Tally(),
  stuck: new Tally(),
  stale: new Tally(),
});

function* countAll(catalog: Catalog): Sliced<ReturnType<typeof noCounts>> {
  const counts = noCounts();
  const { pods, devices } = catalog.status();
  for (const { phase } of devices) counts.devices.add({ phase });
  for (const pod of pods) {
    counts.pods.add({ phase: pod.phase });
    for (const { plugin: plugin_name, phase, reason, attempts, stale } of pod.volumes) {
      const isDesired = phase !== 'terminating' && phase !== 'recovered';
      const isActual = phase !== 'pending' && phase !== 'failed';
      counts.volumes.add({ plugin_name, state: 'desired_state_of_world' }, Number(isDesired));
      counts.volumes.add({ plugin_name, state: 'actual_state_of_world' }, Number(isActual));
      // It has failed at least once, or waits for an object.
      const isStuck = phase !== 'ready' && reason && (attempts > 0 || !isUnderWay(reason));
      if (isStuck) counts.stuck.add({ phase, reason });
      if (stale) counts.stale.add({ reason: stale.reason });
    }
    yield;
  }
  return counts;
}

export async function addVolumeMetrics(
  metrics: Metrics,
  engine: Engine,
  catalog: Catalog,
): Promise<void> {
  let counts = noCounts();
  metrics.beforeScrape(async () => void (counts = await inSlices(countAll(catalog))));
  const gauge = (
    name: string,
    help: string,
    read: () => number | Iterable<Sample>,
    ...labelNames: string[]
  ) => metrics.gauge({ name, help, labelNames }, read);
  const { namespace } = engine.root.place;

  gauge(
    'volume_manager_total_volumes',
    'Volumes that are wanted, and that are there.',
    () => counts.volumes,
    'plugin_name',
    'state',
  );
  gauge('mountwarden_pods', 'Pods, by phase.', () => counts.pods, 'phase');
  gauge('mountwarden_devices', 'Devices, by phase.', () => counts.devices, 'phase');
  gauge(
    'mountwarden_stuck_volumes',
    'Volumes that wait or have failed, by reason.',
    () => counts.stuck,
    'phase',
    'reason',
  );
  gauge(
    'mountwarden_stale_volumes',
    'Volumes that kept their old contents when an update failed, by reason.',
    () => counts.stale,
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
    () => engine.core.reconciler.load().running,
  );
  gauge(
    'mountwarden_operations_queued',
    'Operations that wait for a slot.',
    () => engine.core.reconciler.load().queued,
  );
  gauge(
    'mountwarden_desired_state_problems',
    'Problems with manifests and stored objects.',
    () => catalog.problems.length,
  );
  gauge('mountwarden_desired_state_complete', '1 once all of desired state has been read.', () =>
    Number(catalog.isComplete),
  );

  const found = await mapInSlices(catalog.pods(), ({ volumes }) => volumes.length);
  metrics.counter({
    name: 'reconstruct_volume_operations_total',
    help: 'Volumes that were found at start.',
  })(
    {},
    found.reduce((total, count) => total + count, 0),
  );
  addUsageMetrics(metrics, engine);
  addQuarantineMetrics(metrics, engine.root.place);
}
