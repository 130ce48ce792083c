import { build } from './lib/checkout.js';

await build();
