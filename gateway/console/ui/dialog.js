// Modal forms and confirmations.

import { div, h, render, uniqueId } from "../core/dom.js";
import { reasonOf } from "../core/format.js";
import { followConditions, textField } from "./fields.js";
import { button, name, notice } from "./parts.js";
import { toast } from "./toast.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Field } from "./fields.js" */

/** Shows it until it is closed. @param {HTMLDialogElement} dialog */
export function showModal(dialog) {
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {Content} [text]
 * @property {(Field<unknown> | false)[]} [fields]
 * @property {string} verb On the button that submits it.
 * @property {boolean} [isDangerous]
 * @property {string} [typeToConfirm] The name that must be typed first.
 * @property {() => Promise<string | boolean>} run Gives what to announce; or else whether the form is done with.
 * @property {{refresh: () => Promise<void>}} [page] Refreshed once it has run.
 */

/**
 * A failure is shown in the form, which stays open with its input.
 * @param {Form} form
 * @returns {Promise<boolean>} Whether it ran.
 */
export function ask({ title, text, fields = [], verb, isDangerous, typeToConfirm, run, page }) {
  const help = ["Type ", h("strong", {}, name(typeToConfirm ?? "")), " to go on."];
  const typed = typeToConfirm !== undefined && textField("Name to confirm", { help, keepsSpaces: true });
  const shown = [...fields, typed].filter((field) => field !== false);
  const id = uniqueId();
  const failure = h("div", { role: "alert" });
  const submit = h("button", { class: `button ${isDangerous ? "danger" : "primary"}` }, verb);
  const cancel = button("Cancel", () => dialog.close());
  const form = h(
    "form",
    {},
    h("h2", { id }, title),
    div(
      "dialog-body",
      text && h("p", { id: `${id}-text` }, text),
      shown.map((field) => field.element),
      failure,
    ),
    div("dialog-foot", cancel, submit),
  );
  const role = isDangerous && "alertdialog";
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { role, "aria-labelledby": id, "aria-describedby": Boolean(text) && `${id}-text` }, form);
  let isRunning = false;
  let hasRun = false;

  form.oninput = () => (submit.disabled = typed && typed.read() !== typeToConfirm);
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit.click();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isRunning) return;
    isRunning = true;
    submit.setAttribute("aria-busy", "true");
    render(failure);
    try {
      const outcome = await run();
      if (outcome === false) return;
      hasRun = true;
      await page?.refresh();
      dialog.close();
      if (outcome !== true) toast(outcome);
    } catch (error) {
      if (dialog.open) render(failure, notice("bad", reasonOf(error)));
      else toast(reasonOf(error), "bad");
      failure.scrollIntoView({ block: "nearest" });
    } finally {
      isRunning = false;
      submit.removeAttribute("aria-busy");
    }
  };
  submit.disabled = Boolean(typed);
  followConditions(form, shown);
  showModal(dialog);
  // A stray Enter must not destroy anything.
  if (shown.length === 0) (isDangerous ? cancel : submit).focus();
  else if (typed) typed.element.querySelector("input")?.focus();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(hasRun)));
}

/** A second look, from within a form's `run`. @param {string} title @param {Content} text @param {string} verb */
export const confirmRisk = (title, text, verb) => ask({ title, text, verb, isDangerous: true, run: async () => true });
