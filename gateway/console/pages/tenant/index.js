// One tenant.

import { call } from "../../core/api.js";
import { goTo } from "../../core/page.js";
import { ask } from "../../ui/dialog.js";
import { menuButton } from "../../ui/menu.js";
import { button, name } from "../../ui/parts.js";
import { tabbedView } from "../../ui/view.js";
import { auditCard } from "../audit.js";
import { topicsCard } from "../topics.js";
import { accessTab } from "./access.js";
import { createNamespace } from "./namespaces.js";
import { overviewTab } from "./overview.js";
import { quotaTab } from "./quota.js";

/** @import { Tenant } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { Tab } from "../../ui/view.js" */

/** @typedef {{page: Page, tenant: Tenant}} TenantSubject */

/** @type {Tab<TenantSubject>[]} */
const TABS = [
  { title: "Overview", path: "", content: overviewTab },
  { title: "Topics", path: "topics", content: ({ page, tenant }) => topicsCard(page, tenant) },
  { title: "Quota", path: "quota", content: quotaTab },
  { title: "Access", path: "access", content: accessTab },
  { title: "Audit log", path: "audit", content: ({ page, tenant }) => auditCard(page, `${tenant.api}/audit`) },
];

/** @param {TenantSubject} subject */
const deleteTenant = ({ page, tenant }) =>
  ask({
    title: "Delete this tenant?",
    text: [name(tenant.name), " is deleted with all its namespaces, topics and messages. This cannot be undone."],
    verb: "Delete tenant",
    isDangerous: true,
    typeToConfirm: tenant.name,
    async run() {
      await call("DELETE", `${tenant.admin}?force=true`);
      goTo("#/tenants");
      await page.session.loadTenants();
      return `Deleted the tenant ${tenant.name}.`;
    },
  });

/** @param {Page} page @param {Tenant} tenant @param {string} tab */
export function tenantPage(page, tenant, tab) {
  const subject = { page, tenant };
  const { isSuperuser } = page.session;
  const actions = [
    button("New namespace", () => createNamespace(tenant), { kind: tab ? undefined : "primary", icon: "plus" }),
    isSuperuser &&
      menuButton("More actions", () => [
        { text: "Delete tenant…", run: () => deleteTenant(subject), isDangerous: true },
      ]),
  ];
  return tabbedView({ title: tenant.name, kind: "Tenant", link: tenant.link, actions }, TABS, subject, tab);
}
