// Labelled inputs that give typed values.

import { div, h, uniqueId } from "../core/dom.js";
import { exactUnit } from "../core/format.js";

/** @import { Attributes, Content } from "../core/dom.js" */
/** @import { Units } from "../core/format.js" */

/**
 * @template T
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {() => T} read Throws an error that says what is wrong with the input.
 * @property {() => boolean} [applies] Whether it is shown, given the form's other fields.
 */

/** @typedef {{help?: Content, placeholder?: string, required?: boolean}} Hints */

/** @param {string} label @param {HTMLElement} control @param {Content} help @param {Content} [beside] */
function labelled(label, control, help, beside) {
  control.id = uniqueId();
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  return div(
    "field",
    h("label", { for: control.id }, label),
    beside ? div("joined", control, beside) : control,
    help && h("p", { class: "help", id: `${control.id}-help` }, help),
  );
}

/** @type {Attributes} */
const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/**
 * @param {string} label
 * @param {Hints & {value?: string, type?: string, keepsSpaces?: boolean}} [options]
 * @returns {Field<string>}
 */
export function textField(label, { help, placeholder, required, value, type = "text", keepsSpaces } = {}) {
  const input = h("input", { type, placeholder, required, value, ...VERBATIM });
  return { element: labelled(label, input, help), read: () => (keepsSpaces ? input.value : input.value.trim()) };
}

/**
 * @param {string} label
 * @param {Hints & {value?: string, rows?: number, isFocused?: boolean}} [options]
 * @returns {Field<string>}
 */
export function textArea(label, { help, placeholder, required, value, rows = 3, isFocused } = {}) {
  const area = h("textarea", { placeholder, required, rows, autofocus: isFocused, ...VERBATIM }, value);
  return { element: labelled(label, area, help), read: () => area.value };
}

/**
 * One item on each line.
 * @param {string} label
 * @param {string[]} items
 * @param {Hints} hints
 * @returns {Field<string[]>}
 */
export function listField(label, items, hints) {
  const { element, read } = textArea(label, { ...hints, value: items.join("\n") });
  return {
    element,
    read: () =>
      read()
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
  };
}

/**
 * A whole number, or null if it is left empty.
 * @param {string} label
 * @param {number | null | undefined} value
 * @param {Hints & {min?: number, max?: number}} [options]
 * @returns {Field<number | null>}
 */
export function numberField(label, value, { help, placeholder, required, min = 1, max } = {}) {
  const input = h("input", { type: "number", value, placeholder, required, min, max: max ?? Number.MAX_SAFE_INTEGER });
  return { element: labelled(label, input, help), read: () => (input.value === "" ? null : input.valueAsNumber) };
}

/**
 * A number with a choice of unit. Its value is in the unit of size 1, or null if it is left empty.
 * @param {string} label
 * @param {number | null | undefined} value
 * @param {Units} units
 * @param {Hints & {unit?: string}} [options] `unit` is the one to offer while there is no value.
 * @returns {Field<number | null>}
 */
export function quantityField(label, value, units, { help, placeholder, required, unit } = {}) {
  const [chosen, size] = value ? exactUnit(units, value) : (units.find(([name]) => name === unit) ?? units[0]);
  const amount = typeof value === "number" && value / size;
  const input = h("input", { type: "number", value: amount, placeholder, required, min: 0, step: "any" });
  const options = units.map(([name, each]) => h("option", { value: each, selected: name === chosen }, name));
  const select = h("select", { "aria-label": `Unit of ${label.toLowerCase()}` }, options);
  const read = () => {
    if (input.value === "") return null;
    // Rounding a small amount down to 0 would turn it into "no limit", or into "keep nothing".
    const whole = Math.ceil(Number((input.valueAsNumber * Number(select.value)).toPrecision(15)));
    if (!Number.isSafeInteger(whole)) throw new Error(`“${label}” is too large`);
    return whole;
  };
  return { element: labelled(label, input, help, select), read };
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 * @param {{value?: string, help?: Content}} [options]
 * @returns {Field<string>}
 */
export function selectField(label, choices, { value, help } = {}) {
  const options = choices.map(([each, text]) => h("option", { value: each, selected: each === value }, text));
  const select = h("select", {}, options);
  return { element: labelled(label, select, help), read: () => select.value };
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {string} [help]
 * @returns {Field<boolean>}
 */
export function checkField(label, checked, help) {
  const id = uniqueId();
  const input = h("input", { type: "checkbox", id, checked, "aria-describedby": help && `${id}-help` });
  const text = div("", h("label", { for: id }, label), help && h("p", { class: "help", id: `${id}-help` }, help));
  return { element: div("check", input, text), read: () => input.checked };
}

/**
 * @param {string} label
 * @param {[value: string, help?: string][]} choices
 * @param {string[]} chosen
 * @returns {Field<string[]>}
 */
export function checksField(label, choices, chosen) {
  const boxes = choices.map(([value, help]) => ({ value, ...checkField(value, chosen.includes(value), help) }));
  const element = h(
    "fieldset",
    {},
    h("legend", {}, label),
    boxes.map((box) => box.element),
  );
  return { element, read: () => boxes.filter((box) => box.read()).map((box) => box.value) };
}

/**
 * Gives milliseconds since 1970.
 * @param {string} label
 * @param {number} time
 * @returns {Field<number>}
 */
export function timeField(label, time) {
  const local = new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  const input = h("input", { type: "datetime-local", step: 1, required: true, value: local });
  return { element: labelled(label, input, null), read: () => new Date(input.value).getTime() };
}

/** @param {string} label @returns {Field<File | undefined>} */
export function fileField(label) {
  const input = h("input", { type: "file", required: true });
  return { element: labelled(label, input, null), read: () => input.files?.[0] };
}

/**
 * @template T
 * @param {() => boolean} applies
 * @param {Field<T>} field
 * @returns {Field<T>}
 */
export const when = (applies, field) => ({ ...field, applies });

/**
 * Keeps hidden the fields that do not apply. They are disabled too, or the browser would still require them.
 * @param {HTMLFormElement} form
 * @param {Field<unknown>[]} fields
 */
export function followConditions(form, fields) {
  const follow = () => {
    for (const { element, applies } of fields) {
      element.hidden = applies?.() === false;
      element.querySelectorAll("input, select, textarea").forEach((control) => {
        control.toggleAttribute("disabled", Boolean(element.hidden));
      });
    }
  };
  form.addEventListener("input", follow);
  follow();
}
