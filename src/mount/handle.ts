import { addon, type Handle } from './native/addon.js';

export type { Handle };

export const { closeHandle, descriptorOf, isWithheld } = addon;
