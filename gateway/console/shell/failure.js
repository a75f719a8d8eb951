// What is shown in place of a page that cannot be.

import { ApiError } from "../core/api.js";
import { div, h } from "../core/dom.js";
import { reasonOf } from "../core/format.js";
import { icon } from "../ui/icons.js";
import { button } from "../ui/parts.js";

/** @import { IconName } from "../ui/icons.js" */
/** @import { View } from "../ui/view.js" */

/** @typedef {[IconName, title: string, advice: string]} Kind */

/** @type {Kind} */
const FORBIDDEN = ["lock", "You may not see this", "Ask an admin for the right, or sign in with another token."];

/** @type {Record<number, Kind>} By status. */
const KINDS = {
  0: ["alert", "The broker cannot be reached", "Check that it is running, and your connection to it."],
  401: FORBIDDEN,
  403: FORBIDDEN,
  404: ["search", "Not found", "It may have been deleted, or the link may be mistyped."],
  503: ["alert", "The broker cannot answer now", "This often passes in seconds. If not, run geminga doctor."],
};

/** @param {unknown} error @param {() => unknown} retry @returns {View} */
export function failureView(error, retry) {
  const known = error instanceof ApiError ? KINDS[error.status] : undefined;
  const [symbol, title, advice] = known ?? ["alert", "This page cannot be shown", ""];
  const content = div(
    "empty failure",
    div("empty-icon", icon(symbol)),
    h("h1", { tabindex: -1 }, title),
    h("p", { class: "reason" }, reasonOf(error)),
    advice && h("p", {}, advice),
    div("actions", button("Try again", retry), h("a", { class: "button quiet", href: "#/" }, "Go to the start")),
  );
  return { title, content };
}
