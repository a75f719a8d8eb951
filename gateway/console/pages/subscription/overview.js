// A subscription's figures and charts, with its consumers and its rules.

import { div, render, slot } from "../../core/dom.js";
import { ago, bytes, count, dateTime, moment, rate, sentence } from "../../core/format.js";
import { record } from "../../core/samples.js";
import { charts } from "../../ui/chart.js";
import { badge, card, command, emptyState, name, notice, shellWord, tiles } from "../../ui/parts.js";
import { figure, listing } from "../../ui/table.js";
import { consumersOf } from "../topic/stats.js";
import { rulesCard } from "./rules.js";

/** @import { ConsumerStats, SubscriptionStats } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { SubscriptionSubject } from "./index.js" */

/** @type {Column<{title: string, msgBacklog: number, expires?: string | null}>[]} */
const PLACE_COLUMNS = [
  { title: "Name", kind: "wide", cell: (place) => name(place.title) },
  {
    title: "State",
    cell: ({ expires }) => (expires ? `Away, kept until ${dateTime(Date.parse(expires))}` : "Connected"),
  },
  figure("Backlog", (place) => place.msgBacklog),
];

/** @param {SubscriptionSubject} subject */
function consumerListing(subject) {
  const { page, topic, title } = subject;
  /** @param {ConsumerStats} consumer */
  const label = ({ consumerName, blockedConsumerOnUnackedMsgs }) => {
    const isActive = subject.stats.type === "Failover" && subject.stats.activeConsumerName === consumerName;
    const badges = [isActive && badge("Active", "good"), blockedConsumerOnUnackedMsgs && badge("Blocked", "warning")];
    return div("with-badges", name(consumerName), badges);
  };
  /** @type {Column<ConsumerStats>[]} */
  const columns = [
    { title: "Consumer", kind: "wide", cell: label },
    { title: "From", cell: (it) => name(it.address) },
    { title: "Since", cell: (it) => moment(Date.parse(it.connectedSince)) },
    figure("Out", (it) => it.msgRateOut, rate),
    figure("Unacked", (it) => it.unackedMessages),
    figure("Permits", (it) => it.availablePermits),
    { title: "Last ack", kind: "number", cell: (it) => ago(it.lastAckedTimestamp) },
  ];
  const example = `geminga consume ${shellWord(topic.name)} -s ${shellWord(title)}`;
  return listing(page, {
    noun: "consumers",
    columns,
    text: (it) => `${it.consumerName} ${it.address}`,
    empty: () => emptyState("user", "No consumer is connected", "Messages wait for the next one.", command(example)),
  });
}

/** @param {SubscriptionStats} stats */
function summaryOf(stats) {
  const advice = "It gets no more until its consumers acknowledge some.";
  return [
    stats.blockedSubscriptionOnUnackedMsgs && notice("warning", "Too many messages are unacknowledged.", advice),
    stats.deadLetterError && notice("bad", "Dead letters cannot be stored.", sentence(stats.deadLetterError)),
    tiles([
      ["Backlog", count(stats.msgBacklog), `about ${bytes(stats.backlogSize)}`],
      ["Delivered", rate(stats.msgRateOut), `${rate(stats.msgRateRedeliver)} redelivered`],
      ["Unacked", count(stats.unackedMessages), `last ack: ${ago(stats.lastAckedTimestamp).toLowerCase()}`],
      ["Delayed", count(stats.msgDelayed), "not yet due"],
    ]),
  ];
}

/** @param {SubscriptionSubject} subject */
export async function overviewTab(subject) {
  const { page, topic, title } = subject;
  const summary = slot();
  const graphs = charts([
    { title: "Backlog", lines: { backlog: "Waiting", unacked: "Unacked" }, format: count },
    { title: "Messages", lines: { out: "Out", again: "Redelivered" }, format: rate },
  ]);
  const consumers = consumerListing(subject);
  const options = { noun: "names", prefix: "names-", columns: PLACE_COLUMNS, empty: () => null };
  const places = listing(page, { ...options, text: (place) => place.title });
  const help = "Each name gets every message, and keeps its own place while it is away.";
  const broadcast = card({ title: "Broadcast", help, actions: places.search }, places.body);
  subject.follow((stats) => {
    const { msgBacklog: backlog, unackedMessages: unacked, msgRateOut: out, msgRateRedeliver: again } = stats;
    const names = Object.entries(stats.broadcastConsumers ?? {}).map(([each, place]) => ({ ...place, title: each }));
    render(summary, summaryOf(stats));
    graphs.show(record(topic.subscription(title).link, { backlog, unacked, out, again }));
    consumers.show(consumersOf(stats));
    places.show(names);
    broadcast.hidden = names.length === 0;
  });
  const connected = card({ title: "Consumers", actions: consumers.search }, consumers.body);
  return [summary, graphs.element, connected, broadcast, subject.stats.isDurable && rulesCard(subject)];
}
