// What the console must know of a policy, and the kinds that several share.

import { call } from "../core/api.js";
import { BYTE_UNITS, TIME_UNITS, bytes, count, duration } from "../core/format.js";
import { numberField, quantityField, selectField } from "../ui/fields.js";

/** @import { Field } from "../ui/fields.js" */

/** @typedef {"namespace" | "topic"} Level */

/** @typedef {{fields: Field<unknown>[], read: () => unknown}} Editor */

/**
 * Its value is whatever JSON the API has for it.
 * @typedef {object} Policy
 * @property {string} title
 * @property {string} help
 * @property {Partial<Record<Level, string>>} routes The end of its path, on each level that has it.
 * @property {(value: any) => string} describe
 * @property {(value: any) => Editor} edit The value is null if there is none to start from.
 * @property {(value: any) => string | false} [risk] What a value would destroy. Null is for clearing it.
 * @property {(answer: any) => unknown} [pick] Its value within the answer, or null if that says it is unset.
 * @property {(path: string) => string} [readPath] Where it is read, if not where it is set.
 * @property {(path: string, level: Level) => string} [clearPath]
 * @property {(path: string, value: any, level: Level) => Promise<unknown>} [save] In place of a POST of the value.
 */

/** @typedef {Pick<Policy, "describe" | "edit">} Kind */

export const NO_LIMIT = "No limit";

/** @param {string} route */
export const onBoth = (route) => ({ namespace: route, topic: route });

/** Zero or less is Pulsar's way to say that there is no limit. @param {number | null | undefined} value */
export const limitOrNull = (value) => (value && value > 0 ? value : null);

/** @param {Field<unknown>} field @param {() => unknown} read @returns {Editor} */
const editor = (field, read) => ({ fields: [field], read });

/** @param {string} [none] What 0 means. @returns {Kind} */
export const aCount = (none = NO_LIMIT) => ({
  describe: (value) => (value > 0 ? count(value) : none),
  edit(value) {
    const field = numberField("At most", limitOrNull(value), { placeholder: none });
    return editor(field, () => field.read() ?? 0);
  },
});

/** @param {string} label @param {string} none @returns {Kind} */
export const aSize = (label, none) => ({
  describe: (value) => (value > 0 ? bytes(value) : none),
  edit(value) {
    const field = quantityField(label, limitOrNull(value), BYTE_UNITS, { placeholder: none, unit: "MiB" });
    return editor(field, () => field.read() ?? 0);
  },
});

/** The units of time from `seconds` up, as multiples of that. @param {number} seconds */
export const timeUnitsFrom = (seconds) =>
  TIME_UNITS.filter(([, size]) => size >= seconds).map(
    ([unit, size]) => /** @type {[string, number]} */ ([unit, size / seconds]),
  );

/** @param {string} label @param {number} seconds In the API's unit. @returns {Kind} */
export const aTime = (label, seconds) => ({
  describe: (value) => (value > 0 ? duration(value * seconds) : "Never"),
  edit(value) {
    const field = quantityField(label, limitOrNull(value), timeUnitsFrom(seconds), {
      placeholder: "Never",
      unit: "hours",
    });
    return editor(field, () => field.read() ?? 0);
  },
});

/** @param {string} label @param {string} [key] Of the object that holds it, if one does. @returns {Kind} */
export function aSwitch(label, key) {
  const isOn = (/** @type {any} */ value) => (key ? value?.[key] : value);
  return {
    describe: (value) => (isOn(value) ? "On" : "Off"),
    edit(value) {
      const field = selectField(
        label,
        [
          ["on", "On"],
          ["off", "Off"],
        ],
        { value: isOn(value) === false ? "off" : "on" },
      );
      return editor(field, () => (key ? { [key]: field.read() === "on" } : field.read() === "on"));
    },
  };
}

/** @param {(string | false)[]} parts @param {string} joint @param {string} none */
export const joined = (parts, joint, none) => parts.filter(Boolean).join(joint) || none;

/** @type {NonNullable<Policy["save"]>} */
export const post = (path, json) => call("POST", path, { json });
