// What status tells a runtime to mount, and subPathExpr.
import { readdirSync } from 'node:fs';
import t from 'tap';
import { configMap, pod, secret, startNode } from '../../support/volumes.js';

t.test('every container gets its mounts, in the OCI shape', async (t) => {
  const node = await startNode(t);
  const volumes = [
    { name: 'work', emptyDir: {} },
    { name: 'keys', secret: { secretName: 's' } },
  ];
  const work = (mountPath, rest) => ({ name: 'work', mountPath, ...rest });
  const { status } = await node.up([
    secret('s', {}),
    pod('p', volumes, {
      initContainers: [{ name: 'init', volumeMounts: [work('w', { subPath: 'a' })] }],
      containers: [
        {
          name: 'main',
          volumeMounts: [
            { name: 'keys', mountPath: '/w/keys' },
            work('/w/', { mountPropagation: 'HostToContainer' }),
            work('/r', { readOnly: true, recursiveReadOnly: 'Enabled' }),
          ],
        },
      ],
    }),
  ]);
  const pathOf = (name) => status.volumes.find((volume) => volume.name === name).path;
  const part = `${node.root}/pods/${status.uid}/volume-subpaths/work/init/0`;
  const mount = (destination, source, ...options) => ({
    destination,
    type: 'bind',
    source,
    options: ['rbind', ...options],
  });
  t.strictSame(status.containers, [
    {
      name: 'main',
      kind: 'container',
      mounts: [
        mount('/w', pathOf('work'), 'rslave', 'rw'),
        mount('/r', pathOf('work'), 'rprivate', 'ro', 'rro'),
        mount('/w/keys', pathOf('keys'), 'rprivate', 'ro'),
      ],
      devices: [],
    },
    { name: 'init', kind: 'init', mounts: [mount('/w', part, 'rprivate', 'rw')], devices: [] },
  ]);
});

const expanding = (name, subPathExpr, environment) =>
  pod(name, [{ name: 'v', emptyDir: {} }], {
    containers: [
      { name: 'c', volumeMounts: [{ name: 'v', mountPath: '/m', subPathExpr }], ...environment },
    ],
  });
const fromSecret = (name, key) => ({ name, valueFrom: { secretKeyRef: { name: 's', key } } });

t.test('subPathExpr reads the environment as a container would', async (t) => {
  const node = await startNode(t);
  const env = [
    { name: 'POD', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
    { name: 'C_b', value: 'over-$(C_b)' },
    { name: 'MIX', value: '$(POD)-$(LATER)-$$(POD)' },
    fromSecret('LATER', 'k'),
    fromSecret('UNUSED', 'absent'),
  ];
  const envFrom = [{ prefix: 'C_', configMapRef: { name: 'c' } }];
  await node.manager.apply([
    configMap('c', { a: 'one', b: 'two' }),
    expanding('p', '$(MIX)_$(C_a)_$(C_b)_$(LATER)', { env, envFrom }),
  ]);
  await node.stuck('p', 'SecretNotFound');
  const { path } = await node.up([secret('s', { k: 'late' })], 'p');
  t.same(readdirSync(path), ['p-$(LATER)-$(POD)_one_over-two_late']);
});

t.test('a subPathExpr that gives no path inside the volume fails its pod', async (t) => {
  const node = await startNode(t);
  await node.manager.apply([secret('s', { up: '../hush', absolute: '/hush', empty: '' })]);
  const doubling = Array.from({ length: 60 }, () => ({ name: 'X', value: '$(X)$(X)' }));
  const cases = [
    [[fromSecret('X', 'up')], /must not contain "\.\."/],
    [[fromSecret('X', 'absolute')], /must be a relative path/],
    [[fromSecret('X', 'empty')], /no value for X/],
    [[], /no value for X/],
    [doubling, /at most 4096 bytes/],
    [[{ name: 'X', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }], /status\.podIP/],
  ];
  for (const [at, [env, message]] of cases.entries()) {
    await t.rejects(node.up([expanding(`p${at}`, '$(X)', { env })]), message);
  }
  t.notMatch(JSON.stringify([node.manager.status(), node.events]), 'hush');
});
