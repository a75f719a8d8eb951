// Checks arguments, so that a typing mistake is an error and not a silent default.

/** @typedef {[expected: string, holds: (value: any) => boolean]} Rule */

/** @type {Rule} */
export const TEXT = ["a string", (value) => typeof value === "string"];
/** @type {Rule} */
export const NAME = [
  'a string other than "", "." and ".."',
  (value) => typeof value === "string" && !/^\.{0,2}$/.test(value),
];
/** @type {Rule} */
export const DATE = ["a Date from 1970 on", (value) => value instanceof Date && value.getTime() >= 0];
/** @type {Rule} */
export const NAMES = ["an array of names", (value) => Array.isArray(value) && value.every(NAME[1])];
/** @type {Rule} */
export const BOOLEAN = ["true or false", (value) => typeof value === "boolean"];
/** @type {Rule} */
export const FUNCTION = ["a function", (value) => typeof value === "function"];
/** @type {Rule} */
export const PROPERTIES = [
  "an object of strings",
  (value) => isPlainObject(value) && Object.values(value).every(TEXT[1]),
];
/** The upper end is the longest that a timer can run. */
export const MILLISECONDS = integer(1, 2 ** 31 - 1);

/**
 * @param {number} least
 * @param {number} [most]
 * @returns {Rule}
 */
export function integer(least, most = Number.MAX_SAFE_INTEGER) {
  const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
  return [`an integer ${range}`, (value) => Number.isInteger(value) && value >= least && value <= most];
}

/**
 * @param {string[]} choices
 * @returns {Rule}
 */
export const oneOf = (...choices) => [`one of ${choices.join(", ")}`, (value) => choices.includes(value)];

/**
 * @param {Rule} first
 * @param {Rule} second
 * @returns {Rule}
 */
export const either = (first, second) => [`${first[0]}, or ${second[0]}`, (it) => first[1](it) || second[1](it)];

/**
 * The value is left out of the error, since it may be a token.
 * @param {string} name
 * @param {unknown} value
 * @param {Rule} rule
 */
export function check(name, value, [expected, holds]) {
  if (!holds(value)) throw new TypeError(`\`${name}\` must be ${expected}.`);
}

/**
 * @param {object} options
 * @param {Record<string, Rule>} rules
 */
export function checkOptions(options, rules) {
  check("options", options, ["an object", isPlainObject]);
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(rules, name)) {
      throw new TypeError(`There is no option \`${name}\`. The options are: ${Object.keys(rules).join(", ")}.`);
    }
    if (value !== undefined) check(name, value, rules[name]);
  }
}

/** @param {unknown} value */
function isPlainObject(value) {
  return Object.prototype.toString.call(value) === "[object Object]";
}
