// The tenants that the caller administers.

import { call } from "../core/api.js";
import { byteRate, bytes, rate } from "../core/format.js";
import { Tenant, WORD_HELP } from "../core/names.js";
import { goTo } from "../core/page.js";
import { openFinder } from "../shell/finder.js";
import { ask } from "../ui/dialog.js";
import { listField, textField } from "../ui/fields.js";
import { RowFigures } from "../ui/figures.js";
import { button, card, emptyState, link, name } from "../ui/parts.js";
import { listing } from "../ui/table.js";
import { view } from "../ui/view.js";
import { ADMINS_HELP } from "./tenant/access.js";

/** @import { Page } from "../core/page.js" */
/** @import { Session } from "../core/session.js" */
/** @import { Usage } from "../core/types.js" */

const POLL_MS = 10_000;

/** @param {Session} session */
function createTenant(session) {
  const tenantName = textField("Name", { required: true, help: WORD_HELP });
  const admins = listField("Admin roles", [], { help: ADMINS_HELP });
  return ask({
    title: "New tenant",
    fields: [tenantName, session.isGuarded && admins],
    verb: "Create",
    async run() {
      const tenant = new Tenant(tenantName.read());
      await call("PUT", tenant.admin, { json: { adminRoles: admins.read(), allowedClusters: [session.cluster] } });
      await session.loadTenants();
      goTo(tenant.link);
      return `Created the tenant ${tenant.name}.`;
    },
  });
}

/** @param {Session} session */
function noTenants(session) {
  if (session.isSuperuser) return emptyState("tenant", "No tenants", "Create one for each team or customer.");
  const advice = ["The role ", name(session.role ?? ""), " can still open a topic on which it has a grant."];
  return emptyState(
    "lock",
    "You administer no tenant",
    advice,
    button("Open a topic…", () => openFinder(session)),
  );
}

/** @param {Page} page */
export async function tenantsPage(page) {
  const { session } = page;
  /** @type {RowFigures<string, Usage>} */
  const usage = new RowFigures(page, {
    key: (tenant) => tenant,
    load: (tenant) => page.get(`${new Tenant(tenant).api}/usage`),
    onChange: () => tenants.draw(),
  });
  const tenants = listing(page, {
    noun: "tenants",
    columns: [
      { title: "Tenant", kind: "wide", cell: (tenant) => link(new Tenant(tenant).link, name(tenant)) },
      usage.column("Topics", (it) => it.topics),
      usage.column("Connections", (it) => it.connections),
      usage.column("Published", (it) => it.publishMessagesPerSecond, rate),
      usage.column("Delivered", (it) => it.dispatchBytesPerSecond, byteRate),
      usage.column("Stored", (it) => it.storageBytes, bytes),
    ],
    text: (/** @type {string} */ tenant) => tenant,
    onShown: (shown) => usage.follow(shown),
    empty: () => noTenants(session),
  });
  await page.live(() => session.loadTenants(), tenants.show, POLL_MS);
  const create = button("New tenant", () => createTenant(session), { kind: "primary", icon: "plus" });
  const list = card(
    { title: session.isSuperuser ? "All tenants" : "Your tenants", actions: tenants.search },
    tenants.body,
  );
  return view({ title: "Tenants", actions: session.isSuperuser && create }, list);
}
