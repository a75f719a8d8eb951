// One namespace.

import { call } from "../core/api.js";
import { goTo } from "../core/page.js";
import { policyCards } from "../policies/cards.js";
import { ask } from "../ui/dialog.js";
import { menuButton } from "../ui/menu.js";
import { name } from "../ui/parts.js";
import { tabbedView } from "../ui/view.js";
import { componentsCard } from "./component/list.js";
import { grantsCard } from "./grants.js";
import { topicsCard } from "./topics.js";

/** @import { Namespace } from "../core/names.js" */
/** @import { Page } from "../core/page.js" */
/** @import { Tab } from "../ui/view.js" */

/** @type {Tab<{page: Page, namespace: Namespace}>[]} */
const TABS = [
  { title: "Topics", path: "", content: ({ page, namespace }) => topicsCard(page, namespace.tenant, namespace) },
  { title: "Functions", path: "functions", content: ({ page, namespace }) => componentsCard(page, namespace) },
  { title: "Policies", path: "policies", content: ({ page, namespace }) => policyCards(page, "namespace", namespace) },
  { title: "Grants", path: "grants", content: ({ page, namespace }) => grantsCard(page, namespace) },
];

/** @param {Namespace} namespace */
const deleteNamespace = (namespace) =>
  ask({
    title: "Delete this namespace?",
    text: [name(namespace.name), " is deleted with all its topics, messages and functions. This cannot be undone."],
    verb: "Delete namespace",
    isDangerous: true,
    typeToConfirm: namespace.local,
    async run() {
      await call("DELETE", `${namespace.admin}?force=true`);
      goTo(namespace.tenant.link);
      return `Deleted the namespace ${namespace.name}.`;
    },
  });

/** @param {Page} page @param {Namespace} namespace @param {string} tab */
export function namespacePage(page, namespace, tab) {
  const { tenant, local, link } = namespace;
  const remove = { text: "Delete namespace…", run: () => deleteNamespace(namespace), isDangerous: true };
  const actions = menuButton("More actions", () => [remove]);
  /** @type {[string, string][]} */
  const trail = [[tenant.name, tenant.link]];
  return tabbedView({ title: local, kind: "Namespace", link, trail, actions }, TABS, { page, namespace }, tab);
}
