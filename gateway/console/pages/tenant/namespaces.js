// A tenant's namespaces.

import { call, withQuery } from "../../core/api.js";
import { Namespace, WORD_HELP } from "../../core/names.js";
import { goTo } from "../../core/page.js";
import { ask } from "../../ui/dialog.js";
import { textField } from "../../ui/fields.js";
import { RowFigures } from "../../ui/figures.js";
import { card, emptyState, link, name } from "../../ui/parts.js";
import { listing } from "../../ui/table.js";

/** @import { Tenant } from "../../core/names.js" */
/** @import { TopicPage } from "../../core/types.js" */
/** @import { TenantSubject } from "./index.js" */

const POLL_MS = 10_000;

/** @param {Tenant} tenant */
export function createNamespace(tenant) {
  const local = textField("Name", { required: true, help: WORD_HELP });
  return ask({
    title: "New namespace",
    fields: [local],
    verb: "Create",
    async run() {
      const namespace = new Namespace(tenant.name, local.read());
      await call("PUT", namespace.admin);
      goTo(namespace.link);
      return `Created the namespace ${namespace.name}.`;
    },
  });
}

/** @param {TenantSubject} subject */
export async function namespacesCard({ page, tenant }) {
  /** @type {RowFigures<Namespace, TopicPage>} */
  const topics = new RowFigures(page, {
    key: (namespace) => namespace.name,
    load: (namespace) => page.get(withQuery(`${tenant.api}/topics`, { namespace: namespace.local, limit: 1 })),
    onChange: () => namespaces.draw(),
  });
  const advice = "A namespace holds topics, and the policies and grants that they share. Create one to begin.";
  const namespaces = listing(page, {
    noun: "namespaces",
    columns: [
      { title: "Namespace", kind: "wide", cell: (namespace) => link(namespace.link, name(namespace.local)) },
      topics.column("Topics", (found) => found.total),
    ],
    text: (/** @type {Namespace} */ namespace) => namespace.local,
    onShown: (shown) => topics.follow(shown),
    empty: () => emptyState("namespace", "No namespaces yet", advice),
  });
  const show = (/** @type {string[]} */ names) => namespaces.show(names.map(Namespace.parse));
  await page.live(() => page.get(tenant.namespaces), show, POLL_MS);
  return card({ title: "Namespaces", actions: namespaces.search }, namespaces.body);
}
