import { isPluginName } from '../spec/layout.js';
import type { VolumePlugin, VolumeSource } from '../volume/plugin.js';

const CONTENTS: readonly unknown[] = ['disposable', 'secret', 'kept'];

function checkPlugin(plugin: VolumePlugin, index: number): void {
  const refuse = (why: string): never => {
    throw new TypeError(`plugins[${index}]${why}`);
  };
  if (typeof plugin !== 'object' || plugin === null) refuse(' must be an object');
  if (typeof plugin.name !== 'string' || !isPluginName(plugin.name)) {
    refuse('.name must be like example.com/overlay, since it names a directory');
  }
  // A later release may build in any of the kubelet's plugins.
  if (plugin.name.startsWith('kubernetes.io/')) refuse('.name must not be under kubernetes.io/');
  if (!CONTENTS.includes(plugin.contents)) refuse('.contents must be disposable, secret or kept');
  if (typeof plugin.resolve !== 'function') refuse('.resolve must be a function');
  if (typeof plugin.setUp !== 'function') refuse('.setUp must be a function');
}

export class PluginRegistry {
  readonly #builtIn: readonly VolumePlugin[];
  readonly #byName = new Map<string, VolumePlugin>();

  constructor(builtIn: readonly VolumePlugin[], added: readonly VolumePlugin[] = []) {
    if (!Array.isArray(added as unknown)) throw new TypeError('plugins must be an array');
    added.forEach(checkPlugin);
    this.#builtIn = builtIn;
    for (const plugin of [...builtIn, ...added]) {
      if (this.#byName.has(plugin.name))
        throw new TypeError(`two plugins are named ${plugin.name}`);
      this.#byName.set(plugin.name, plugin);
    }
  }

  /** Undefined for an orphan's plugin that we no longer have. */
  named(name: string): VolumePlugin | undefined {
    return this.#byName.get(name);
  }

  /** The names of the plugins that may have staged a device. */
  get withDevices(): string[] {
    return [...this.#byName.values()]
      .filter((plugin) => 'device' in plugin)
      .map(({ name }) => name);
  }

  isBuiltIn(plugin: VolumePlugin): boolean {
    return this.#builtIn.includes(plugin);
  }

  /** The plugins to offer a source to, in order. */
  candidatesFor(source: VolumeSource): readonly VolumePlugin[] {
    const driver = (source.csi ?? source.persistentVolume?.spec.csi)?.driver;
    const chosen = driver === undefined ? undefined : this.#byName.get(driver);
    return chosen && !this.isBuiltIn(chosen) ? [chosen] : this.#builtIn;
  }
}
