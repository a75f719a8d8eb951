// The frame of a page: its heading, and the tabs that divide it.

import { ApiError } from "../core/api.js";
import { div, h } from "../core/dom.js";
import { link, muted, name } from "./parts.js";

/** @import { Content } from "../core/dom.js" */

/**
 * @typedef {object} Heading
 * @property {string} title
 * @property {string} [kind] What the title names.
 * @property {[text: string, href?: string | false][]} [trail] The pages above this one.
 * @property {Content} [badges]
 * @property {Content} [actions]
 */

/** @typedef {{title: string, content: HTMLElement}} View */

/**
 * @template S What the page is about.
 * @typedef {object} Tab
 * @property {string} title
 * @property {string} path The last part of its link. The first tab has none.
 * @property {(subject: S) => Promise<Content>} content
 * @property {(subject: S) => boolean} [isOffered] A link to it works anyway, if the broker allows that.
 */

export const noSuchPage = () => new ApiError(404, "the console has no page at this address");

/** @param {Heading} heading @param {Content} tabs @param {Content} content */
function frame({ title, kind, trail = [], badges, actions }, tabs, content) {
  const crumbs = trail.map(([text, href]) => h("li", {}, href ? link(href, name(text)) : name(text)));
  const header = h(
    "header",
    { class: "page-head" },
    crumbs.length > 0 && h("nav", { "aria-label": "Breadcrumbs" }, h("ol", { class: "trail" }, crumbs)),
    div(
      "title-row",
      div("title", h("h1", { tabindex: -1 }, name(title)), kind && muted(kind), badges),
      div("actions", actions),
    ),
    tabs,
  );
  return div("", header, div("stack", content));
}

/** @param {Heading} heading @param {Content} content @returns {View} */
export const view = (heading, content) => ({ title: heading.title, content: frame(heading, null, content) });

/**
 * @template S
 * @param {Heading & {link: string}} heading
 * @param {Tab<S>[]} tabs
 * @param {S} subject
 * @param {string} path Of the tab to show.
 * @returns {Promise<View>}
 */
export async function tabbedView(heading, tabs, subject, path) {
  const current = tabs.find((tab) => tab.path === path);
  if (!current) throw noSuchPage();
  const links = tabs
    .filter((tab) => tab === current || tab.isOffered?.(subject) !== false)
    .map((tab) => {
      const href = tab.path ? `${heading.link}/${tab.path}` : heading.link;
      return h("a", { href, "aria-current": tab === current && "page" }, tab.title);
    });
  const bar = links.length > 1 && h("nav", { class: "tabs", "aria-label": "Sections" }, links);
  return {
    title: path ? `${current.title} · ${heading.title}` : heading.title,
    content: frame(heading, bar, await current.content(subject)),
  };
}
