// The bundles that have an owner, and moving or splitting one.

import { call, withQuery } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { Namespace, segment } from "../../core/names.js";
import { ask } from "../../ui/dialog.js";
import { selectField } from "../../ui/fields.js";
import { menuButton } from "../../ui/menu.js";
import { card, emptyState, link, name } from "../../ui/parts.js";
import { figure, listing } from "../../ui/table.js";
import { view } from "../../ui/view.js";

/** @import { Page } from "../../core/page.js" */
/** @import { Bundle, Owner } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */

/** @typedef {Bundle & {owner: Owner, others: Owner[], namespace: Namespace, range: string}} Row */

/** @param {Row} row */
const pathOf = ({ namespace, range }) => `${namespace.admin}/${segment(range)}`;

/** @param {Page} page @param {Row} row */
function move(page, row) {
  const destination = selectField(
    "To",
    row.others.map(({ address }) => [address, address]),
  );
  return ask({
    title: "Move this bundle?",
    text: "Its topics pause for a moment, and their clients stay connected.",
    fields: [destination],
    verb: "Move",
    page,
    async run() {
      await call("PUT", withQuery(`${pathOf(row)}/unload`, { destinationBroker: destination.read() }));
      return `Moved the bundle to ${destination.read()}.`;
    },
  });
}

/** @param {Page} page @param {Row} row */
const split = (page, row) =>
  ask({
    title: "Split this bundle?",
    text: "Its two halves can then have different owners. They cannot be joined again.",
    verb: "Split",
    isDangerous: true,
    page,
    run: () => call("PUT", `${pathOf(row)}/split`).then(() => "Split the bundle."),
  });

/** @param {Owner[]} owners @returns {Row[]} */
function rowsOf(owners) {
  const rows = owners.flatMap((owner) => {
    const others = owners.filter((other) => other !== owner && !other.isDraining);
    return owner.bundles.map((bundle) => {
      const [tenant, local, range] = bundle.name.split("/");
      return { ...bundle, owner, others, namespace: new Namespace(tenant, local), range };
    });
  });
  return rows.sort((first, second) => (first.name < second.name ? -1 : 1));
}

/** @param {Page} page */
export async function bundlesPage(page) {
  const actions = (/** @type {Row} */ row) => [
    row.others.length > 0 && { text: "Move…", run: () => move(page, row) },
    { text: "Split…", run: () => split(page, row) },
  ];
  /** @type {Column<Row>[]} */
  const columns = [
    { title: "Namespace", kind: "wide", cell: ({ namespace }) => link(namespace.link, name(namespace.name)) },
    { title: "Hashes", kind: "wide", cell: (row) => h("code", {}, row.range) },
    { title: "Owner", cell: (row) => name(row.owner.address) },
    figure("Loaded topics", (row) => row.topics ?? NaN),
    figure("Load score", (row) => row.load ?? NaN),
    {
      title: "Actions",
      kind: "actions",
      cell: (row) => menuButton(`Actions for ${row.name}`, () => actions(row), { kind: "quiet" }),
    },
  ];
  const bundles = listing(page, {
    noun: "bundles",
    columns,
    key: (row) => row.name,
    text: (row) => `${row.name} ${row.owner.address}`,
    empty: () => emptyState("bundles", "No bundle is in use", "One gets an owner when a topic of it is first used."),
  });
  await page.live(() => page.get("/api/v1/owners").then(rowsOf), bundles.show);
  const help = "A bundle is a share of a namespace’s topics, and moves between owners as one.";
  return view({ title: "Bundles" }, card({ title: "Bundles in use", help, actions: bundles.search }, bundles.body));
}
