// What the JavaScript peers share. The driver cues them with lines on standard input, and reads
// one JSON value a line from standard output.

import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";

/** @typedef {{ n: number }} Params */

/** Unix seconds, finer than `Date.now()`. */
export const now = () => (performance.timeOrigin + performance.now()) / 1000;

/** @param {unknown} value */
export const say = (value) => console.log(JSON.stringify(value));

/** Calls `add` with the file's lines in batches, two in flight, and says how long all that took.
 * @param {string} file
 * @param {number} size
 * @param {(batch: Params[]) => Promise<unknown>} add */
export async function enqueueFile(file, size, add) {
  const start = now();
  const lines = (await readFile(file, "utf8")).trimEnd().split("\n");
  let taken = 0;
  const lane = async () => {
    while (taken < lines.length) {
      const batch = lines.slice(taken, taken + size);
      taken += size;
      await add(batch.map((line) => JSON.parse(line)));
    }
  };
  await Promise.all([lane(), lane()]);
  say(now() - start);
}

/** What this process has worked on, for the driver to check. */
const tally = { jobs: 0, sum: 0, first: Infinity };

/** @param {Params} params */
export function count({ n }) {
  if (tally.jobs++ === 0) tally.first = now();
  tally.sum += n;
}

/** Starts at the first cue, and reports the tally at the second.
 * @param {() => unknown} start */
export async function workOnCue(start) {
  const cues = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  say("ready");
  await cues.next();
  start();
  await cues.next();
  say(tally);
}
