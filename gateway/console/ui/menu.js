// A button that opens a list of actions.

import { h } from "../core/dom.js";
import { button } from "./parts.js";

/** @import { IconName } from "./icons.js" */

/** @typedef {{text: string, run: () => unknown, isDangerous?: boolean, isChosen?: boolean} | false} MenuItem */

const GAP = 6;

/** @param {HTMLElement} menu @param {DOMRect} anchor */
function place(menu, anchor) {
  const { width, height } = menu.getBoundingClientRect();
  const fitsBelow = anchor.bottom + GAP + height <= innerHeight;
  menu.style.top = `${fitsBelow ? anchor.bottom + GAP : Math.max(GAP, anchor.top - GAP - height)}px`;
  menu.style.left = `${Math.max(GAP, anchor.right - width)}px`;
}

/** @param {HTMLElement} opener @param {string} label @param {MenuItem[]} items */
function openMenu(opener, label, items) {
  const life = new AbortController();
  const menu = h("div", { class: "menu", role: "menu", popover: "auto", "aria-label": label });
  const dismiss = () => {
    life.abort();
    menu.remove();
  };
  const close = () => {
    dismiss();
    opener.focus();
  };
  const entries = items
    .filter((item) => item !== false)
    .map(({ text, run, isDangerous, isChosen }) => {
      const role =
        isChosen === undefined ? { role: "menuitem" } : { role: "menuitemradio", "aria-checked": `${isChosen}` };
      const onclick = () => {
        close();
        run();
      };
      return h("button", { type: "button", class: isDangerous && "dangerous", tabindex: -1, onclick, ...role }, text);
    });
  menu.append(...entries);
  menu.onkeydown = (event) => {
    const index = entries.findIndex((entry) => entry === document.activeElement);
    const next = { ArrowDown: (index + 1) % entries.length, ArrowUp: index - 1, Home: 0, End: -1 }[event.key];
    if (next !== undefined) entries.at(next)?.focus();
    else if (event.key === "Escape" || event.key === "Tab") close();
    else return;
    event.preventDefault();
  };
  menu.addEventListener("toggle", () => menu.matches(":popover-open") || dismiss());
  for (const type of ["hashchange", "resize"]) addEventListener(type, dismiss, { signal: life.signal });
  addEventListener("scroll", () => place(menu, opener.getBoundingClientRect()), { signal: life.signal });
  document.body.append(menu);
  menu.showPopover();
  place(menu, opener.getBoundingClientRect());
  entries[0].focus({ preventScroll: true });
}

/**
 * @param {string} label
 * @param {() => MenuItem[]} items
 * @param {{icon?: IconName, kind?: "quiet"}} [look]
 */
export function menuButton(label, items, { icon = "more", kind } = {}) {
  const open = (/** @type {MouseEvent} */ event) =>
    openMenu(/** @type {HTMLElement} */ (event.currentTarget), label, items());
  const element = button("", open, { icon, kind, label });
  element.setAttribute("aria-haspopup", "menu");
  return element;
}
