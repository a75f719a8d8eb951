// Tables, with search, sorting and pages.

import { div, h, render, slot, span } from "../core/dom.js";
import { count } from "../core/format.js";
import { icon } from "./icons.js";
import { button, emptyState, name } from "./parts.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Page } from "../core/page.js" */

export const PAGE_SIZE = 25;
/** Fewer rows are taken in at a glance. */
const SEARCHED_FROM = 6;

/**
 * @template R
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: R) => Content} cell
 * @property {"number" | "actions" | "wide"} [kind] A wide one has a line to itself on a phone.
 * @property {(row: R) => number} [weight] Lets a listing be sorted by this column, the largest first.
 */

/**
 * A column of figures that can be sorted.
 * @template R
 * @param {string} title
 * @param {(row: R) => number} weight Not a number if it is unknown.
 * @param {(value: number) => string} [format]
 * @returns {Column<R>}
 */
export function figure(title, weight, format = count) {
  const show = (/** @type {number} */ value) =>
    span(value ? "" : "muted", Number.isNaN(value) ? "Unknown" : format(value));
  return { title, kind: "number", weight: (row) => weight(row) || 0, cell: (row) => show(weight(row)) };
}

/**
 * @template R
 * @param {(Column<R> | false)[]} columns
 * @param {R[]} rows
 * @param {(row: R) => string} [key]
 * @param {{by: string | null, choose: (title: string | null) => void}} [sorting]
 */
export function table(columns, rows, key, sorting) {
  const shown = columns.filter((column) => column !== false);
  const heads = shown.map(({ title, kind, weight }) => {
    const isSorted = sorting?.by === title;
    const onclick = () => sorting?.choose(isSorted ? null : title);
    const text = kind === "actions" ? span("unseen", title) : title;
    const content = weight && sorting ? h("button", { type: "button", onclick }, isSorted && icon("down"), text) : text;
    return h("th", { scope: "col", class: kind, "aria-sort": isSorted && "descending" }, content);
  });
  const cells = (/** @type {R} */ row) =>
    shown.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, cell(row)));
  const body = h(
    "tbody",
    {},
    rows.map((row) => h("tr", { "data-key": key?.(row) }, cells(row))),
  );
  return div("table", h("table", {}, h("thead", {}, h("tr", {}, heads)), body));
}

/** @param {string} label @param {string} value @param {(text: string) => void} search */
export function searchBox(label, value, search) {
  const attributes = { type: "search", placeholder: label, "aria-label": label, autocomplete: "off" };
  const input = h("input", { ...attributes, value, spellcheck: "false" });
  input.oninput = () => search(input.value.trim());
  return div("search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** @param {string} noun In the plural. @param {string} search */
export const noMatches = (noun, search) =>
  emptyState("search", `No ${noun} match`, ["Nothing here has “", name(search), "” in it. Try fewer letters."]);

/**
 * @param {{offset: number | null, shown: number, total: number}} place The offset may be unknown.
 * @param {{back: (() => void) | null, on: (() => void) | null, backText?: string}} moves
 */
export function pager({ offset, shown, total }, { back, on, backText = "Previous" }) {
  if (!back && !on) return null;
  const range = offset === null ? count(shown) : `${count(offset + 1)}–${count(offset + shown)}`;
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    h("span", { class: "muted", "aria-live": "polite" }, `${range} of ${count(total)}`),
    div(
      "actions",
      button(backText, () => back?.(), { disabled: !back }),
      button("Next", () => on?.(), { disabled: !on }),
    ),
  );
}

/**
 * @template R
 * @typedef {object} Listing
 * @property {string} noun In the plural.
 * @property {(Column<R> | false)[]} columns
 * @property {(row: R) => string} text What a search looks in.
 * @property {(row: R) => string} [key]
 * @property {() => Content} empty
 * @property {(rows: R[]) => void} [onShown] Is told the rows of the page that is shown.
 * @property {string} [prefix] Of its parameters in the address, where a page has several listings.
 */

/**
 * A table of rows that are all at hand, so that searching and paging need no request.
 * @template R
 * @param {Page} page
 * @param {Listing<R>} options
 */
export function listing(page, { noun, columns, text, key = text, empty, onShown, prefix = "" }) {
  /** @type {R[]} */
  let rows = [];
  const body = slot();
  const parameter = (/** @type {string} */ word) => page.query.get(prefix + word);
  const change = (/** @type {Record<string, string | number | null>} */ changes) => {
    page.setQuery(Object.fromEntries(Object.entries(changes).map(([word, value]) => [prefix + word, value])));
    draw();
  };
  const search = searchBox(`Search ${noun}`, parameter("search") ?? "", (it) => change({ search: it, page: null }));

  function draw() {
    const wanted = parameter("search") ?? "";
    search.hidden = rows.length < SEARCHED_FROM && !wanted;
    const matches = rows.filter((row) => text(row).toLowerCase().includes(wanted.toLowerCase()));
    const by = parameter("sort");
    const weight = columns.filter((column) => column !== false).find((column) => column.title === by)?.weight;
    if (weight) matches.sort((first, second) => weight(second) - weight(first));
    const last = Math.ceil(matches.length / PAGE_SIZE) || 1;
    const number = Math.min(Math.max(Math.floor(Number(parameter("page"))) || 1, 1), last);
    const offset = (number - 1) * PAGE_SIZE;
    const shown = matches.slice(offset, offset + PAGE_SIZE);
    onShown?.(shown);
    if (matches.length === 0) return render(body, rows.length > 0 ? noMatches(noun, wanted) : empty());
    const turnTo = (/** @type {number} */ other) =>
      other < 1 || other > last ? null : () => change({ page: other > 1 ? other : null });
    const moves = { back: turnTo(number - 1), on: turnTo(number + 1) };
    render(
      body,
      table(columns, shown, key, { by, choose: (sort) => change({ sort, page: null }) }),
      pager({ offset, shown: shown.length, total: matches.length }, moves),
    );
  }

  const show = (/** @type {R[]} */ fresh) => {
    rows = fresh;
    draw();
  };
  return { search, body, show, draw };
}
