// Numbers, sizes and times as people read them.

export const NOTHING = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

/** @typedef {[name: string, size: number][]} Units From the smallest up. */

/** @type {Units} */
export const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, power) => [name, 1024 ** power]);

/** @type {Units} */
export const TIME_UNITS = [
  ["seconds", 1],
  ["minutes", 60],
  ["hours", 3600],
  ["days", 86400],
];

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export const compact = (value) => COMPACT.format(value < 1 ? Math.round(value * 100) / 100 : value);

/** @param {number} value */
export const rate = (value) => `${value < 100 ? SHORT.format(Math.round(value * 10) / 10) : count(value)}/s`;

/** @param {number} value */
export function bytes(value) {
  const [name, size] = BYTE_UNITS.filter(([, unit]) => value >= unit).pop() ?? BYTE_UNITS[0];
  const amount = value / size;
  return `${size === 1 || amount >= 100 ? count(amount) : SHORT.format(amount)} ${name}`;
}

/** @param {number} value */
export const byteRate = (value) => `${bytes(value)}/s`;

/** @param {number} value */
export const millis = (value) => (value < 1000 ? `${SHORT.format(value)} ms` : `${SHORT.format(value / 1000)} s`);

/**
 * The largest unit that holds the value a whole number of times, so that a setting is never shown rounded.
 * @param {Units} units
 * @param {number} value
 */
export const exactUnit = (units, value) => units.filter(([, size]) => value && value % size === 0).pop() ?? units[0];

/** @param {number} seconds */
export function duration(seconds) {
  const [name, size] = exactUnit(TIME_UNITS, seconds);
  return Number.isInteger(seconds) ? plural(seconds / size, name.slice(0, -1)) : millis(seconds * 1000);
}

/** @param {number} time Milliseconds since 1970. */
export const clock = (time) => CLOCK.format(time);

/** @param {number} time */
export const dateTime = (time) => `${DAY.format(time)}, ${clock(time)}`;

/** Leaves out the date if it is today's. @param {number} time */
export const moment = (time) => (DAY.format(time) === DAY.format(Date.now()) ? clock(time) : dateTime(time));

/** @param {number} time 0 for never, as in the statistics. */
export function ago(time) {
  if (!time) return "Never";
  const seconds = (Date.now() - time) / 1000;
  if (seconds < 5) return "Just now";
  const [name, size] = TIME_UNITS.filter(([, unit]) => seconds >= unit).pop() ?? TIME_UNITS[0];
  return `${plural(Math.floor(seconds / size), name.slice(0, -1))} ago`;
}

/**
 * The broker's reasons are clauses. Their first word may be a field's name, whose case must stay.
 * @param {string} clause
 */
export function sentence(clause) {
  const text = clause.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
  return /[.!?]$/.test(text) ? text : `${text}.`;
}

/** @param {unknown} error */
export const reasonOf = (error) => sentence(error instanceof Error ? error.message : String(error));

/** @template T @param {readonly T[]} items @param {(item: T) => number} figure */
export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
