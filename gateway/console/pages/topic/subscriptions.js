// The list of a topic's subscriptions, and creating one.

import { call } from "../../core/api.js";
import { div, span } from "../../core/dom.js";
import { NOTHING, ago, rate } from "../../core/format.js";
import { ask } from "../../ui/dialog.js";
import { selectField, textField } from "../../ui/fields.js";
import { badge, button, card, emptyState, link, muted, name } from "../../ui/parts.js";
import { figure, listing } from "../../ui/table.js";
import { EARLIEST } from "../subscription/actions.js";
import { consumersOf } from "./stats.js";

/** @import { SubscriptionStats, TopicStats } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { TopicSubject } from "./index.js" */

/** @typedef {SubscriptionStats & {title: string}} Row */

/** @param {TopicSubject} subject */
function createSubscription({ page, topic }) {
  const title = textField("Name", { required: true });
  const start = selectField("Start at", [
    ["latest", "The next message"],
    ["earliest", "The earliest message"],
  ]);
  return ask({
    title: "New subscription",
    text: "From now on, the topic keeps each message until this subscription has acknowledged it.",
    fields: [title, start],
    verb: "Create",
    page,
    async run() {
      await call("PUT", topic.subscription(title.read()).admin, start.read() === "earliest" ? { json: EARLIEST } : {});
      return `Created the subscription ${title.read()}.`;
    },
  });
}

/** @param {SubscriptionStats} stats */
export const stateBadges = (stats) => [
  !stats.isDurable && badge("Not durable"),
  stats.blockedSubscriptionOnUnackedMsgs && badge("Blocked", "warning"),
  stats.deadLetterError && badge("Dead letters stuck", "bad"),
];

/** @param {TopicSubject} subject */
export function subscriptionsCard(subject) {
  const { page, topic } = subject;
  /** @param {Row} row */
  const title = (row) =>
    div("with-badges", link(topic.subscription(row.title).link, name(row.title)), stateBadges(row));
  /** @type {Column<Row>[]} */
  const columns = [
    { title: "Subscription", kind: "wide", cell: title },
    { title: "Type", cell: (row) => row.type ?? muted(NOTHING) },
    figure("Consumers", (row) => consumersOf(row).length),
    figure("Out", (row) => row.msgRateOut, rate),
    figure("Backlog", (row) => row.msgBacklog),
    figure("Unacked", (row) => row.unackedMessages),
    {
      title: "Last ack",
      kind: "number",
      cell: (it) => span(it.lastAckedTimestamp ? "" : "muted", ago(it.lastAckedTimestamp)),
    },
  ];
  const advice = "A subscription remembers what its consumers have acknowledged. The first consumer creates it.";
  const list = listing(page, {
    noun: "subscriptions",
    columns,
    text: (row) => row.title,
    empty: () => emptyState("subscription", "No subscriptions", advice),
  });
  const create = topic.isPersistent && button("New subscription", () => createSubscription(subject), { icon: "plus" });
  return {
    element: card({ title: "Subscriptions", actions: [list.search, create] }, list.body),
    show(/** @type {TopicStats} */ { subscriptions }) {
      list.show(Object.entries(subscriptions).map(([each, stats]) => ({ ...stats, title: each })));
    },
  };
}
