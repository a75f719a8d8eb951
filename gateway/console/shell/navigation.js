// Shows the page that the address names, and the next one whenever that changes.

import { div, h, render } from "../core/dom.js";
import { reasonOf } from "../core/format.js";
import { Page } from "../core/page.js";
import { homeOf, match } from "../routes.js";
import { closeDialogs } from "../ui/dialog.js";
import { button, notice } from "../ui/parts.js";
import { failureView } from "./failure.js";
import { listenForShortcuts } from "./shortcuts.js";
import { sidebar } from "./sidebar.js";

/** @import { Session } from "../core/session.js" */
/** @import { View } from "../ui/view.js" */

/**
 * @param {HTMLElement} app
 * @param {Session} session
 * @param {{signal: AbortSignal, signOut: () => void}} life
 */
export function showPages(app, session, { signal, signOut }) {
  const side = sidebar(session, signOut);
  const banner = h("div", { class: "banner", role: "alert" });
  const main = h("main", {});
  const focusHeading = () => main.querySelector("h1")?.focus({ preventScroll: true });
  /** @type {Page | undefined} */
  let current;

  /** @param {unknown} error */
  function markStale(error) {
    render(banner, error !== null && notice("warning", "These figures are old.", reasonOf(error), " Trying again…"));
  }

  /** @param {View} view */
  function show({ title, content }) {
    const wasOnTab = Boolean(document.activeElement?.closest(".tabs"));
    const isFirst = !main.hasChildNodes();
    document.title = `${title} · Geminga`;
    markStale(null);
    main.replaceChildren(content);
    main.removeAttribute("aria-busy");
    scrollTo(0, 0);
    // Someone who goes from tab to tab keeps their place. Otherwise a screen reader should start at the heading.
    const tab = main.querySelector(".tabs [aria-current]");
    if (wasOnTab && tab instanceof HTMLElement) tab.focus();
    else if (!isFirst) focusHeading();
  }

  async function open() {
    current?.leave();
    closeDialogs();
    if (["", "#", "#/"].includes(location.hash)) history.replaceState(null, "", homeOf(session));
    const fail = (/** @type {unknown} */ error) => {
      if (page.signal.aborted) return;
      page.leave();
      show(failureView(error, open));
    };
    const page = (current = new Page(session, location.hash, { gone: fail, stale: markStale }));
    main.setAttribute("aria-busy", "true");
    side.mark({});
    try {
      const { route, names, tab } = match(page.path);
      side.mark({ route, tenant: route.tenant?.(names) });
      const view = await route.open(page, names, tab);
      if (!page.signal.aborted) show(view);
    } catch (error) {
      fail(error);
    }
  }

  const skip = div("skip", button("Skip to the page", focusHeading));
  app.replaceChildren(div("shell", skip, side.element, div("content", banner, main)));
  addEventListener("hashchange", open, { signal });
  signal.addEventListener("abort", () => current?.leave());
  listenForShortcuts(session, signal);
  void open();
}
