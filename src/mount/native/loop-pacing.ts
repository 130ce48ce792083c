/** How calls on the addon's threads share the event loop. */
import { availableParallelism } from 'node:os';
import { setImmediate } from 'node:timers';

const TURN_MS = 2;
let turnEndsAt: number | undefined;

function endTurn(): void {
  turnEndsAt = undefined;
}

/**
 * Node keeps calling us while there are results, and each result leads to the next call. Without
 * a limit, a burst of work would keep timers and sockets waiting until it ended.
 */
export function inTurn<Outcomes>(settle: (outcomes: Outcomes) => void, outcomes: Outcomes): void {
  const now = performance.now();
  if (turnEndsAt === undefined) {
    turnEndsAt = now + TURN_MS;
    setImmediate(endTurn).unref();
  }
  if (now < turnEndsAt) settle(outcomes);
  else setImmediate(settle, outcomes);
}

const LINGER_MS = availableParallelism() > 1 ? 0.2 : 0;
let lingerUntil: number | undefined;
let callsInFlight = 0;

function keepTurning(): void {
  if (callsInFlight === 1 && performance.now() < (lingerUntil ?? 0)) setImmediate(keepTurning);
  else lingerUntil = undefined;
}

/**
 * Waking a sleeping event loop costs more than most calls do, so for a lone call the loop spins for
 * a moment, still serving other events. With several in flight, the threads need the cores.
 */
export function noteCallStart(): void {
  if (++callsInFlight > 1) return;
  if (lingerUntil === undefined) setImmediate(keepTurning);
  lingerUntil = performance.now() + LINGER_MS;
}

export function noteCallEnd(): void {
  callsInFlight--;
}
