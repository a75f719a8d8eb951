// A topic's figures and charts, with its subscriptions, producers and partitions.

import { render, slot } from "../../core/dom.js";
import { ago, byteRate, bytes, count, millis, moment, plural, rate, sentence, sum } from "../../core/format.js";
import { Topic } from "../../core/names.js";
import { difference, quantile, record } from "../../core/samples.js";
import { charts } from "../../ui/chart.js";
import { card, emptyState, link, name, notice, tiles } from "../../ui/parts.js";
import { figure, listing } from "../../ui/table.js";
import { replicationCard, replicationTroubles } from "./replication.js";
import { backlogOf, durableOf, groupsOf, loadStats } from "./stats.js";
import { subscriptionsCard } from "./subscriptions.js";

/** @import { Histogram, ProducerStats, TopicStats } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { TopicSubject } from "./index.js" */

/** @type {Column<ProducerStats>[]} */
const PRODUCER_COLUMNS = [
  { title: "Producer", kind: "wide", cell: (it) => name(it.producerName) },
  { title: "From", cell: (it) => name(it.address) },
  { title: "Since", cell: (it) => moment(Date.parse(it.connectedSince)) },
  figure("Rate", (it) => it.msgRateIn, rate),
  figure("Throughput", (it) => it.msgThroughputIn, byteRate),
];

/** @type {Column<{topic: Topic, stats: TopicStats}>[]} */
const PARTITION_COLUMNS = [
  { title: "Partition", kind: "wide", cell: ({ topic }) => link(topic.link, name(topic.local)) },
  figure("In", ({ stats }) => stats.msgRateIn, rate),
  figure("Out", ({ stats }) => stats.msgRateOut, rate),
  figure("Backlog", ({ stats }) => backlogOf(stats)),
  figure("Stored", ({ stats }) => stats.storageSize, bytes),
];

/** @param {TopicStats} stats */
function partitionsOf({ partitions = {} }) {
  const rows = Object.entries(partitions).map(([each, stats]) => ({ topic: Topic.parse(each), stats }));
  return rows.sort((first, second) => first.topic.index - second.topic.index);
}

/** A producer of a partitioned topic is listed once for each partition. @param {TopicStats} stats */
function producersOf({ publishers }) {
  return groupsOf(publishers, (it) => `${it.producerName} ${it.address}`).map((parts) => ({
    ...parts[0],
    msgRateIn: sum(parts, (it) => it.msgRateIn),
    msgThroughputIn: sum(parts, (it) => it.msgThroughputIn),
  }));
}

/** @param {TopicStats} stats */
const troublesOf = ({ paused, backlogQuotaError, readError }) => [
  paused.writes && notice("warning", "Writes are paused.", "Publishes are refused until an admin resumes them."),
  paused.reads && notice("warning", "Reads are paused.", "Consumers get nothing until an admin resumes them."),
  backlogQuotaError && notice("bad", "The backlog quota is reached.", sentence(backlogQuotaError)),
  readError && notice("bad", "Older messages cannot be read.", sentence(readError)),
];

/** @param {TopicStats} stats @param {boolean} isPersistent */
function summaryOf(stats, isPersistent) {
  const tiered = stats.offloadedStorageSize > 0 && `${bytes(stats.offloadedStorageSize)} in the tier`;
  const latest = stats.lastPublishTimeStamp
    ? `published ${ago(stats.lastPublishTimeStamp).toLowerCase()}`
    : "no messages";
  return tiles([
    ["Published", rate(stats.msgRateIn), byteRate(stats.msgThroughputIn)],
    ["Delivered", rate(stats.msgRateOut), byteRate(stats.msgThroughputOut)],
    isPersistent && ["Backlog", count(backlogOf(stats)), `in ${plural(durableOf(stats).length, "subscription")}`],
    isPersistent && ["Stored", bytes(stats.storageSize), tiered || latest],
    !isPersistent && ["Dropped", rate(stats.msgDropRate), `${count(stats.msgDropCounter)} in all`],
  ]);
}

/** @param {TopicSubject} subject */
export async function overviewTab(subject) {
  const { page, topic } = subject;
  const summary = slot();
  const replication = slot();
  const graphs = charts([
    { title: "Messages", lines: { in: "In", out: "Out" }, format: rate },
    topic.isPersistent && { title: "Backlog", lines: { backlog: "Waiting" }, format: count },
    topic.isPersistent && {
      title: "Write latency",
      lines: { p50: "p50", p99: "p99" },
      format: millis,
      idle: "No writes",
    },
  ]);
  const subscriptions = subscriptionsCard(subject);
  const producers = listing(page, {
    noun: "producers",
    prefix: "producers-",
    columns: PRODUCER_COLUMNS,
    text: (it) => `${it.producerName} ${it.address}`,
    empty: () => emptyState("send", "No producer is connected", "One that publishes over HTTP stays only a moment."),
  });
  const partitions = listing(page, {
    noun: "partitions",
    prefix: "partitions-",
    columns: PARTITION_COLUMNS,
    text: (it) => it.topic.local,
    empty: () => null,
  });
  /** @type {Histogram | undefined} */
  let latencies;

  await page.live(
    () => loadStats(page, subject),
    (stats) => {
      const recent = difference(latencies, stats.writeLatency);
      latencies = stats.writeLatency;
      render(summary, troublesOf(stats), replicationTroubles(stats), summaryOf(stats, topic.isPersistent));
      render(replication, replicationCard(stats));
      graphs.show(
        record(topic.link, {
          in: stats.msgRateIn,
          out: stats.msgRateOut,
          backlog: backlogOf(stats),
          p50: quantile(recent, 0.5),
          p99: quantile(recent, 0.99),
        }),
      );
      subscriptions.show(stats);
      producers.show(producersOf(stats));
      partitions.show(partitionsOf(stats));
    },
  );
  return [
    summary,
    graphs.element,
    replication,
    subscriptions.element,
    card({ title: "Producers", actions: producers.search }, producers.body),
    subject.partitions > 0 && card({ title: "Partitions", actions: partitions.search }, partitions.body),
  ];
}
