// Every page of the console. A new page is a row here; a new tab is a row in the `TABS` of its page.

import { Component, Namespace, Tenant, Topic } from "./core/names.js";
import { auditPage } from "./pages/audit.js";
import { bundlesPage } from "./pages/cluster/bundles.js";
import { clusterPage } from "./pages/cluster/index.js";
import { componentPage } from "./pages/component/index.js";
import { namespacePage } from "./pages/namespace.js";
import { subscriptionPage } from "./pages/subscription/index.js";
import { tenantPage } from "./pages/tenant/index.js";
import { tenantsPage } from "./pages/tenants.js";
import { topicPage } from "./pages/topic/index.js";
import { noSuchPage } from "./ui/view.js";

/** @import { Page } from "./core/page.js" */
/** @import { Session } from "./core/session.js" */
/** @import { IconName } from "./ui/icons.js" */
/** @import { View } from "./ui/view.js" */

/**
 * @typedef {object} Route
 * @property {string} path Each `*` is a name. A last `?` is a tab, which may be left out.
 * @property {(page: Page, names: string[], tab: string) => Promise<View>} open
 * @property {{title: string, icon: IconName, isOffered: (session: Session) => boolean}} [menu] Its sidebar entry.
 * @property {(names: string[]) => string} [tenant] The one to mark in the sidebar.
 */

/** @param {Session} session */
const isOperator = (session) => session.isSuperuser;

/** @param {string[]} names */
const topicOf = ([domain, tenant, namespace, local]) => new Topic(domain, new Namespace(tenant, namespace), local);

/** @param {string} kind @returns {Route} */
const componentRoute = (kind) => ({
  path: `/${kind}s/*/*/*/?`,
  open: (page, [tenant, namespace, local], tab) =>
    componentPage(page, new Component(kind, new Namespace(tenant, namespace), local), tab),
  tenant: (names) => names[0],
});

/** @type {Route[]} */
export const ROUTES = [
  { path: "/cluster", open: clusterPage, menu: { title: "Cluster", icon: "pulse", isOffered: isOperator } },
  { path: "/bundles", open: bundlesPage, menu: { title: "Bundles", icon: "bundles", isOffered: isOperator } },
  {
    path: "/tenants",
    open: tenantsPage,
    menu: { title: "Tenants", icon: "tenant", isOffered: (it) => it.isSuperuser || it.tenants.length !== 1 },
  },
  { path: "/audit", open: auditPage, menu: { title: "Audit log", icon: "audit", isOffered: isOperator } },
  {
    path: "/tenants/*/?",
    open: (page, [tenant], tab) => tenantPage(page, new Tenant(tenant), tab),
    tenant: (names) => names[0],
  },
  {
    path: "/namespaces/*/*/?",
    open: (page, [tenant, local], tab) => namespacePage(page, new Namespace(tenant, local), tab),
    tenant: (names) => names[0],
  },
  {
    path: "/topics/*/*/*/*/?",
    open: (page, names, tab) => topicPage(page, topicOf(names), tab),
    tenant: (names) => names[1],
  },
  {
    path: "/topics/*/*/*/*/subscriptions/*/?",
    open: (page, names, tab) => subscriptionPage(page, topicOf(names), names[4], tab),
    tenant: (names) => names[1],
  },
  ...Component.KINDS.map(componentRoute),
];

/** @param {Session} session */
export function homeOf({ isSuperuser, tenants }) {
  if (isSuperuser) return "#/cluster";
  return tenants.length === 1 ? new Tenant(tenants[0]).link : "#/tenants";
}

/** @param {string} path */
export function match(path) {
  for (const route of ROUTES) {
    const pattern = route.path.replace("/?", "(?:/(?<tab>[^/]+))?").replaceAll("*", "([^/]+)");
    const found = new RegExp(`^${pattern}$`).exec(path);
    if (!found) continue;
    try {
      const names = found.slice(1, found.groups ? -1 : undefined).map(decodeURIComponent);
      return { route, names, tab: found.groups?.tab ?? "" };
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
    }
  }
  throw noSuchPage();
}
