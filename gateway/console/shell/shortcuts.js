// Keys that work on every page.

import { div, h } from "../core/dom.js";
import { showModal } from "../ui/dialog.js";
import { button, facts } from "../ui/parts.js";
import { openFinder } from "./finder.js";

/** @import { Session } from "../core/session.js" */

const MODIFIER = navigator.userAgent.includes("Mac") ? "⌘" : "Ctrl";

export const FINDER_KEYS = `${MODIFIER} K`;

const SHORTCUTS = [
  [FINDER_KEYS, "Go to a page, a tenant or a topic"],
  ["/", "Search the list on this page"],
  ["← →", "Pick a moment in a chart"],
  [`${MODIFIER} Enter`, "Submit a dialog"],
  ["Esc", "Close a dialog or a menu"],
  ["?", "Show this list"],
];

export function showShortcuts() {
  const title = "Keyboard shortcuts";
  const list = facts(SHORTCUTS.map(([keys, effect]) => [h("kbd", {}, keys), effect]));
  const foot = div(
    "dialog-foot",
    button("Close", () => dialog.close()),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title }, div("", h("h2", {}, title), div("dialog-body", list), foot));
  showModal(dialog);
}

/** @param {Session} session */
function focusSearch(session) {
  const input = document.querySelector("main .search:not([hidden]) input");
  if (input instanceof HTMLInputElement) input.select();
  else openFinder(session);
}

/** @param {Session} session @param {AbortSignal} signal */
export function listenForShortcuts(session, signal) {
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    if (document.querySelector("dialog[open]")) return;
    const isModified = event.ctrlKey || event.metaKey;
    const isPlain = !isModified && !document.activeElement?.matches("input, textarea, select");
    if (isModified && event.key === "k") openFinder(session);
    else if (isPlain && event.key === "/") focusSearch(session);
    else if (isPlain && event.key === "?") showShortcuts();
    else return;
    event.preventDefault();
  };
  addEventListener("keydown", onKey, { signal });
}
