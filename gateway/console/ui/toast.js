// Brief word of how an action went.

import { div, span } from "../core/dom.js";
import { reasonOf } from "../core/format.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";

const SHOWN_MS = 5000;
const TOASTS_MAX = 3;

export const clearToasts = () => document.getElementById("toasts")?.replaceChildren();

/**
 * A failure stays until it is dismissed, and a success only until the next word.
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const list = /** @type {HTMLElement} */ (document.getElementById("toasts"));
  const dismiss = button("", () => element.remove(), { kind: "quiet", icon: "close", label: "Dismiss" });
  /** @type {HTMLElement} */
  const element = div(`toast ${tone}`, icon(tone === "good" ? "check" : "alert"), span("", text), dismiss);
  list.querySelector(".good")?.remove();
  list.append(element);
  if (list.childElementCount > TOASTS_MAX) list.firstElementChild?.remove();
  if (tone === "good") setTimeout(() => element.remove(), SHOWN_MS);
}

/**
 * For an action that has no dialog to show its failure in.
 * @param {() => Promise<string | void>} action Gives what to announce, if anything.
 */
export async function attempt(action) {
  try {
    const outcome = await action();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(reasonOf(error), "bad");
  }
}

/** @param {string} text @param {string} what */
export function copy(text, what) {
  return attempt(async () => {
    if (!isSecureContext) throw new Error("browsers allow copying only over HTTPS; select the text instead");
    await navigator.clipboard.writeText(text);
    return `Copied ${what}.`;
  });
}
