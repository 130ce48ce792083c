// One life of a manager: `node one-life.js ROOT OBJECTS`. It prints its status and its warnings
// once all is ready, and is then killed.
import { writeSync } from 'node:fs';
import { VolumeManager } from 'mountwarden/volumes';
import { PATIENCE } from '../support/manager.js';

const pluginOf = (name, contents, setUp) => ({
  name,
  contents,
  resolve: ({ csi }) => (csi?.driver === name ? csi.volumeAttributes : undefined),
  async setUp(spec, context) {
    await setUp(spec, context);
    return { path: context.path };
  },
});
const plugins = [
  pluginOf('bind.example', 'kept', ({ source }, context) => context.bind(source)),
  pluginOf('files.example', 'disposable', async (_spec, context) => {
    await context.mountTmpfs();
    await context.writeFiles([{ path: 'd/a', content: 'text' }]);
  }),
];

const [root, objects] = process.argv.slice(2);
const manager = await VolumeManager.open({ root, plugins });
const warnings = [];
manager.on('event', (event) => event.type === 'Warning' && warnings.push(event));
await manager.apply(JSON.parse(objects));
await manager.settled(PATIENCE);
writeSync(1, JSON.stringify({ ...manager.status(), warnings }));
process.kill(process.pid, 'SIGKILL');
