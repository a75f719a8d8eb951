// The small pieces that pages are made of.

import { div, h, span } from "../core/dom.js";
import { icon } from "./icons.js";

/** @import { Content } from "../core/dom.js" */
/** @import { IconName } from "./icons.js" */

/** @typedef {"good" | "warning" | "bad" | "info" | "plain"} Tone */

/**
 * @typedef {object} ButtonOptions
 * @property {"primary" | "danger" | "quiet"} [kind]
 * @property {IconName} [icon]
 * @property {string} [label] For those who cannot see which row it is in.
 * @property {boolean} [disabled]
 */

/** @param {string} text @param {(event: MouseEvent) => unknown} onclick @param {ButtonOptions} [options] */
export function button(text, onclick, { kind, icon: name, label, disabled } = {}) {
  const classes = ["button", kind, !text && "square"].filter(Boolean).join(" ");
  const attributes = { type: "button", class: classes, "aria-label": label, title: !text && label };
  // Unlike `disabled`, this lets a button keep the focus when pressing it has used it up.
  const state = disabled ? { "aria-disabled": "true" } : { onclick };
  return h("button", { ...attributes, ...state }, name && icon(name), text);
}

/** @param {string} href @param {...Content} content */
export const link = (href, ...content) => h("a", { href }, ...content);

/** Someone's own text, whose direction must not spill over its neighbours. @param {string} text */
export const name = (text) => h("bdi", { class: "name" }, text);

/** @param {Content} text */
export const muted = (text) => span("muted", text);

/** @param {string} text @param {Tone} [tone] */
export const badge = (text, tone = "plain") => span(`badge ${tone}`, text);

/** @param {Tone} tone @param {Content} title @param {...Content} detail */
export function notice(tone, title, ...detail) {
  const symbol = tone === "good" ? "check" : tone === "bad" || tone === "warning" ? "alert" : "info";
  return div(`notice ${tone}`, icon(symbol), div("", h("strong", {}, title), " ", ...detail));
}

/** @param {{title: string, help?: Content, actions?: Content}} head @param {...Content} content */
export function card({ title, help, actions }, ...content) {
  const heading = div("", h("h2", {}, title), help && h("p", { class: "muted" }, help));
  const head = div("card-head", heading, actions && div("actions", actions));
  return h("section", { class: "card", "aria-label": title }, head, ...content);
}

/** @param {([label: string, value: string, detail?: Content] | false)[]} figures */
export function tiles(figures) {
  const shown = figures.filter((figure) => figure !== false);
  const tile = (/** @type {(typeof shown)[0]} */ [label, value, detail]) =>
    h(
      "div",
      { class: "tile", role: "group", "aria-label": label },
      div("tile-label", label),
      div("tile-value", value),
      div("tile-detail", detail),
    );
  return div("tiles", shown.map(tile));
}

/** @param {([label: Content, value: Content] | false)[]} pairs */
export function facts(pairs) {
  const shown = pairs.filter((pair) => pair !== false);
  return h(
    "dl",
    { class: "facts" },
    shown.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/** @param {IconName} symbol @param {string} title @param {Content} advice @param {...Content} extras */
export function emptyState(symbol, title, advice, ...extras) {
  return div("empty", div("empty-icon", icon(symbol)), h("h3", {}, title), h("p", {}, advice), ...extras);
}

/** A line for a shell, which wraps between words and not at a flag's hyphens. @param {string} text */
export const command = (text) =>
  h(
    "code",
    { class: "command" },
    text.split(/(\s)/).map((part) => (part.trim() ? span("", part) : part)),
  );

/** Quotes a word for a shell if it needs that. @param {string} word */
export const shellWord = (word) => (/^[\w./:=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {number} used @param {number} limit @param {string} label */
export function meter(used, limit, label) {
  const share = limit > 0 ? Math.min(used / limit, 1) : 1;
  const tone = share >= 0.95 ? "bad" : share >= 0.8 ? "warning" : "";
  const bar = h("progress", { class: tone, max: 1, value: share, "aria-label": label });
  return span("meter", bar, span("", `${Math.floor(share * 100)}%`));
}
