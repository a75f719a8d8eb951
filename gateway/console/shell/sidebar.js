// The links to the main pages and the tenants, and who is signed in. On a phone it folds into a bar.

import { storedToken } from "../core/api.js";
import { div, h, render, span } from "../core/dom.js";
import { count } from "../core/format.js";
import { Tenant } from "../core/names.js";
import { ROUTES } from "../routes.js";
import { icon } from "../ui/icons.js";
import { menuButton } from "../ui/menu.js";
import { button, name } from "../ui/parts.js";
import { openFinder } from "./finder.js";
import { FINDER_KEYS, showShortcuts } from "./shortcuts.js";
import { THEMES, chooseTheme, chosenTheme } from "./theme.js";

/** @import { Content } from "../core/dom.js" */
/** @import { Session } from "../core/session.js" */
/** @import { Route } from "../routes.js" */

const TENANTS_SHOWN = 10;

/** @param {string} href @param {boolean} isCurrent @param {...Content} content */
const entry = (href, isCurrent, ...content) =>
  h("a", { href, "data-key": href, "aria-current": isCurrent && "page" }, ...content);

/** @param {Session} session @param {string | undefined} current */
function tenantEntries({ tenants, isSuperuser }, current) {
  const shown = tenants.filter((tenant, index) => index < TENANTS_SHOWN || tenant === current);
  const initial = (/** @type {string} */ tenant) => h("span", { class: "initial", "aria-hidden": "true" }, tenant[0]);
  return [
    shown.length > 0 && div("side-title", tenants.length === 1 && !isSuperuser ? "Your tenant" : "Tenants"),
    ...shown.map((tenant) => entry(new Tenant(tenant).link, tenant === current, initial(tenant), name(tenant))),
    shown.length < tenants.length && h("a", { href: "#/tenants", class: "more" }, `All ${count(tenants.length)}…`),
  ];
}

/** @param {Session} session @param {() => void} signOut */
function account({ role, isSuperuser, isGuarded, tenants, version }, signOut) {
  const standing = isSuperuser ? "Superuser" : tenants.length > 0 ? "Tenant admin" : "Client";
  const themes = () =>
    Object.entries(THEMES).map(([theme, text]) => ({
      text,
      isChosen: theme === chosenTheme(),
      run: () => chooseTheme(theme),
    }));
  const docs = { class: "button quiet square", href: "/docs", title: "API reference", "aria-label": "API reference" };
  return div(
    "side-foot",
    div(
      "account",
      icon(isGuarded ? "user" : "server"),
      div("", h("strong", {}, name(role ?? "Open broker")), span("muted", isGuarded ? standing : "Asks for no token")),
      // With no token, the broker has let this browser in by its certificate or as the anonymous role.
      isGuarded &&
        (storedToken()
          ? button("", signOut, { kind: "quiet", icon: "signOut", label: "Sign out" })
          : button("Sign in", signOut)),
    ),
    div(
      "side-tools",
      menuButton("Theme", themes, { icon: "theme", kind: "quiet" }),
      button("", showShortcuts, { kind: "quiet", icon: "keyboard", label: "Keyboard shortcuts" }),
      h("a", docs, icon("book")),
      span("muted", `v${version}`),
    ),
  );
}

/** @param {Session} session @param {() => void} signOut */
export function sidebar(session, signOut) {
  /** @type {{route?: Route, tenant?: string}} */
  let place = {};
  const links = h("nav", { "aria-label": "Main", onclick: () => unfold(false) });
  const toggle = button("", () => unfold(!element.classList.contains("open")), { icon: "menu", label: "Menu" });
  const logo = h("img", { src: "/console/logo.svg", alt: "", width: 28, height: 28 });
  const brand = h("a", { class: "brand", href: "#/" }, logo, h("strong", {}, "Geminga"), span("", session.cluster));
  const find = h(
    "button",
    { type: "button", class: "find", onclick: () => openFinder(session) },
    icon("search"),
    "Go to…",
    h("kbd", { "aria-hidden": "true" }, FINDER_KEYS),
  );
  const body = div("side-body", find, links, account(session, signOut));
  /** @type {HTMLElement} */
  const element = h("aside", { class: "side" }, div("side-head", brand, toggle), body);

  /** @param {boolean} isOpen */
  function unfold(isOpen) {
    element.classList.toggle("open", isOpen);
    toggle.setAttribute("aria-expanded", `${isOpen}`);
  }

  function draw() {
    const pages = ROUTES.map((route) => {
      const { menu, path } = route;
      return menu?.isOffered(session) && entry(`#${path}`, route === place.route, icon(menu.icon), menu.title);
    });
    render(links, pages, tenantEntries(session, place.tenant));
  }

  session.addEventListener("change", draw);
  return {
    element,
    mark(/** @type {typeof place} */ current) {
      place = current;
      unfold(false);
      draw();
    },
  };
}
