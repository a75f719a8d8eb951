// Who administers a tenant, and which web pages may use it.

import { call } from "../../core/api.js";
import { div, render, slot, span } from "../../core/dom.js";
import { ON_CHANGE } from "../../core/page.js";
import { ask, confirmRisk } from "../../ui/dialog.js";
import { listField } from "../../ui/fields.js";
import { button, card, muted, name } from "../../ui/parts.js";
import { unguardedCard } from "../grants.js";

/** @import { TenantSubject } from "./index.js" */

export const ADMINS_HELP = "One on each line. They may do everything within the tenant.";

const ORIGINS_HELP = "One on each line, such as https://shop.example. Once any is listed, other pages are refused.";

/** @param {string[]} items @param {string} none */
const chips = (items, none) =>
  div("card-body chips", items.length > 0 ? items.map((item) => span("chip", name(item))) : muted(none));

/** @param {TenantSubject} subject @param {{adminRoles: string[]}} info */
function editAdmins({ page, tenant }, info) {
  const roles = listField("Admin roles", info.adminRoles, { help: ADMINS_HELP });
  return ask({
    title: "Edit the admins",
    fields: [roles],
    verb: "Save",
    page,
    async run() {
      const dropped = info.adminRoles.filter((role) => !roles.read().includes(role));
      const loss = [name(dropped.join(", ")), " will no longer administer this tenant. Open clients may be closed."];
      if (dropped.length > 0 && !(await confirmRisk("Remove these admins?", loss, "Remove"))) return false;
      await call("POST", tenant.admin, { json: { ...info, adminRoles: roles.read() } });
      return "Saved the admins.";
    },
  });
}

/** @param {TenantSubject} subject @param {string[]} origins */
function editOrigins({ page, tenant }, origins) {
  const listed = listField("Origins", origins, { help: ORIGINS_HELP });
  return ask({
    title: "Edit the origins",
    text: "Pages that are no longer allowed lose their sockets at once.",
    fields: [listed],
    verb: "Save",
    page,
    run: () => call("PUT", `${tenant.api}/origins`, { json: listed.read() }).then(() => "Saved the origins."),
  });
}

/** @param {TenantSubject} subject */
export async function accessTab(subject) {
  const { page, tenant } = subject;
  const { isGuarded, isSuperuser } = page.session;
  const cards = slot();
  // Only a superuser may read who the admins are.
  const load = () => Promise.all([isSuperuser && page.get(tenant.admin), page.get(`${tenant.api}/origins`)]);
  await page.live(
    load,
    ([info, origins]) => {
      const admins =
        info &&
        card(
          {
            title: "Admins",
            help: "Roles that may do everything within the tenant. Grants are on its namespaces and topics.",
            actions: button("Edit admins", () => editAdmins(subject, info)),
          },
          chips(info.adminRoles, "None, so only superusers administer it."),
        );
      const pages = card(
        {
          title: "Origins",
          help: "Web pages on other hosts that may use this tenant with a token.",
          actions: button("Edit origins", () => editOrigins(subject, origins)),
        },
        chips(origins, "None are listed, so the broker’s own rules hold."),
      );
      render(cards, isGuarded ? [admins, pages] : unguardedCard());
    },
    ON_CHANGE,
  );
  return cards;
}
