import { readFileSync } from 'node:fs';

const BITS = { CAP_SYS_ADMIN: 21n, CAP_SYS_RESOURCE: 24n };

/** Whether this process has a capability, in its own user namespace. */
export function hasCapability(name: keyof typeof BITS): boolean {
  const mask = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1];
  return ((BigInt(`0x${mask ?? 0}`) >> BITS[name]) & 1n) === 1n;
}
