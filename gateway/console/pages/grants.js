// The grants on a namespace or on a topic.

import { call } from "../core/api.js";
import { div } from "../core/dom.js";
import { segment } from "../core/names.js";
import { ON_CHANGE } from "../core/page.js";
import { ask } from "../ui/dialog.js";
import { checksField, textField } from "../ui/fields.js";
import { menuButton } from "../ui/menu.js";
import { badge, button, card, command, emptyState, link, name } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Namespace, Topic } from "../core/names.js" */
/** @import { Page } from "../core/page.js" */
/** @import { Column } from "../ui/table.js" */

/** @typedef {{role: string, actions: string[], isInherited: boolean}} Grant */

/** @type {[action: string, help: string][]} */
const ACTIONS = [
  ["produce", "Publish messages."],
  ["consume", "Read messages, and create, skip, reset and delete subscriptions."],
];
/** @type {[action: string, help: string][]} */
const NAMESPACE_ACTIONS = [
  ...ACTIONS,
  ["functions", "Deploy JavaScript that runs with this role’s rights."],
  ["sources", "Deploy connectors that publish."],
  ["sinks", "Deploy connectors that write elsewhere."],
];

export function unguardedCard() {
  const advice = "Whoever can connect may do everything, so no right would be enforced. To change that, give it a key:";
  const start = command("geminga token keygen --out secret.key\ngeminga standalone --token-secret-key secret.key");
  return div("card", emptyState("lock", "This broker asks for no token", advice, start));
}

/** @param {Page} page @param {string} path @param {Grant} [grant] */
function editGrant(page, path, grant) {
  const role = textField("Role", { required: true, help: "With * at its start or end, it stands for all that match." });
  const usual = path.startsWith("/admin/v2/namespaces/") ? NAMESPACE_ACTIONS : ACTIONS;
  // Pulsar's other actions are kept if they are there.
  const others = (grant?.actions ?? []).filter((action) => !usual.some(([known]) => known === action));
  const choices = [...usual, ...others.map((action) => /** @type {[string]} */ ([action]))];
  const actions = checksField("It may", choices, grant?.actions ?? []);
  return ask({
    title: grant ? "Edit the grant" : "New grant",
    text: grant ? ["For the role ", name(grant.role), "."] : "It replaces any grant that the role has here.",
    fields: [!grant && role, actions],
    verb: grant ? "Save" : "Grant",
    page,
    async run() {
      const grantee = grant?.role ?? role.read();
      if (actions.read().length === 0) throw new Error("choose at least one action");
      await call("POST", `${path}/${segment(grantee)}`, { json: actions.read() });
      return `${grantee} may now ${actions.read().join(" and ")}.`;
    },
  });
}

/** @param {Page} page @param {string} path @param {Grant} grant */
const revoke = (page, path, { role }) =>
  ask({
    title: "Revoke this grant?",
    text: ["Producers and consumers of ", name(role), " that rely on it are closed within two seconds."],
    verb: "Revoke",
    isDangerous: true,
    page,
    run: () => call("DELETE", `${path}/${segment(role)}`).then(() => `Revoked the grant of ${role}.`),
  });

/**
 * A topic's own route adds its namespace's grants to its own. The namespace's policies keep the two apart.
 * @param {Page} page
 * @param {Namespace} namespace
 * @param {Topic} [topic]
 */
async function loadGrants(page, namespace, topic) {
  const { namespace_auth: shared, destination_auth: byTopic } = (await page.get(namespace.admin)).auth_policies;
  /** @param {Record<string, string[]>} grants @param {boolean} isInherited @returns {Grant[]} */
  const rows = (grants, isInherited) =>
    Object.entries(grants).map(([role, actions]) => ({ role, actions, isInherited }));
  return topic ? [...rows(byTopic[topic.name] ?? {}, false), ...rows(shared, true)] : rows(shared, false);
}

/** @param {Page} page @param {Namespace} namespace @param {Topic} [topic] */
export async function grantsCard(page, namespace, topic) {
  const path = `${(topic ?? namespace).admin}/permissions`;
  const menu = (/** @type {Grant} */ grant) => [
    { text: "Edit…", run: () => editGrant(page, path, grant) },
    { text: "Revoke…", run: () => revoke(page, path, grant), isDangerous: true },
  ];
  const origin = (/** @type {Grant} */ it) =>
    it.isInherited ? link(`${namespace.link}/grants`, "Namespace") : "This topic";
  /** @type {(Column<Grant> | false)[]} */
  const columns = [
    { title: "Role", kind: "wide", cell: (grant) => name(grant.role) },
    {
      title: "May",
      cell: (grant) =>
        div(
          "with-badges",
          grant.actions.map((action) => badge(action, "info")),
        ),
    },
    topic !== undefined && { title: "Granted on", cell: origin },
    {
      title: "Actions",
      kind: "actions",
      cell: (it) => !it.isInherited && menuButton(`Actions for ${it.role}`, () => menu(it), { kind: "quiet" }),
    },
  ];
  const grants = listing(page, {
    noun: "grants",
    columns,
    key: (grant) => `${grant.isInherited} ${grant.role}`,
    text: (grant) => grant.role,
    empty: () =>
      emptyState("lock", "No grants", "Only the tenant’s admins and superusers can produce or consume here."),
  });
  await page.live(() => loadGrants(page, namespace, topic), grants.show, ON_CHANGE);
  if (!page.session.isGuarded) return unguardedCard();
  const help = topic ? "A role has the sum of its grants here and on the namespace." : "They hold for all its topics.";
  const add = button("New grant", () => editGrant(page, path), { kind: "primary", icon: "plus" });
  return card({ title: "Grants", help, actions: [grants.search, add] }, grants.body);
}
