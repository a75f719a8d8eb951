// The recent past of the figures that charts show. The broker keeps no history, so it is gathered while polling.

/** @import { Histogram } from "./types.js" */

/** @typedef {{time: number, values: Record<string, number | null>}} Sample */

const KEPT_MS = 10 * 60_000;
const SUBJECTS_MAX = 20;

/** @type {Map<string, Sample[]>} The least recently used is first. */
const subjects = new Map();

/**
 * Adds a sample, and gives all that are kept of that subject.
 * @param {string} subject
 * @param {Sample["values"]} values
 */
export function record(subject, values) {
  const time = Date.now();
  const samples = [...(subjects.get(subject) ?? []).filter((it) => it.time > time - KEPT_MS), { time, values }];
  subjects.delete(subject);
  subjects.set(subject, samples);
  if (subjects.size > SUBJECTS_MAX) subjects.delete([...subjects.keys()][0]);
  return samples;
}

/**
 * What was counted between two readings, or null if that is unknown: counts start again when a topic is loaded.
 * @param {Histogram | undefined} before
 * @param {Histogram | undefined} after
 * @returns {Histogram | null}
 */
export function difference(before, after) {
  if (!before || !after) return null;
  const counts = after.counts.map((count, index) => count - (before.counts[index] ?? 0));
  return counts.some((count) => count < 0) ? null : { boundsMillis: after.boundsMillis, counts };
}

/**
 * Interpolates within a bucket. What is slower than the last bound counts as that bound.
 * @param {Histogram | null | undefined} histogram
 * @param {number} fraction
 * @returns {number | null} Null if nothing was counted.
 */
export function quantile(histogram, fraction) {
  if (!histogram) return null;
  const { boundsMillis, counts } = histogram;
  let rank = fraction * counts.reduce((total, count) => total + count, 0);
  for (const [index, count] of counts.entries()) {
    const lower = boundsMillis[index - 1] ?? 0;
    if (count > 0 && rank <= count) return lower + (((boundsMillis[index] ?? lower) - lower) * rank) / count;
    rank -= count;
  }
  return null;
}
