// Taking samples fairly, and summing them up. Times are in microseconds throughout.

const MAX_SAMPLES_PER_TURN = 4096;

export async function timed(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) * 1000;
}

export async function repeat(count, sample) {
  const samples = [];
  while (samples.length < count) samples.push(await sample());
  return samples;
}

export const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

/** Warms a contender with ever longer turns, and gives the number of samples that fill one. */
async function warm(turn, turnMs) {
  const fillsTurn = async (count) => (await timed(() => turn(count))) > turnMs * 1000;
  let count = 1;
  // Twice, since one turn may have been held up, or have loaded something.
  while (count < MAX_SAMPLES_PER_TURN && !((await fillsTurn(count)) && (await fillsTurn(count)))) {
    count *= 2;
  }
  return count;
}

/**
 * Gives each contender's samples. `turn(count)` takes that many. Turns are short and their order
 * rotates, so that a slow spell of the machine falls on all alike. Without `count`, a warm-up finds
 * how many samples fill `turnMs`.
 */
export async function interleave(turns, { rounds, turnMs, count }) {
  const entrants = [];
  for (const [name, turn] of Object.entries(turns)) {
    entrants.push({ name, turn, count: count ?? (await warm(turn, turnMs)) });
  }
  const samples = mapValues(turns, () => []);
  for (let round = 0; round < rounds; round++) {
    for (const entrant of entrants) {
      samples[entrant.name].push(...(await entrant.turn(entrant.count)));
    }
    entrants.push(entrants.shift());
  }
  return samples;
}

/** Percentiles by nearest rank, so below a hundred samples p99 is the slowest. */
export function summarize(samples) {
  if (samples.length === 0) throw new Error('There are no samples');
  const sorted = Float64Array.from(samples).sort();
  const percentile = (share) => sorted[Math.ceil(share * sorted.length) - 1];
  return {
    median: percentile(0.5),
    p99: percentile(0.99),
    max: percentile(1),
    samples: sorted.length,
  };
}
