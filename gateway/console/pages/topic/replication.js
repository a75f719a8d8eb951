// How replication stands between a topic and each of its other clusters.

import { rate, sentence } from "../../core/format.js";
import { card, name, notice } from "../../ui/parts.js";
import { figure, table } from "../../ui/table.js";

/** @import { ReplicatorStats, TopicStats } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */

/** @type {Column<[string, ReplicatorStats]>[]} */
const COLUMNS = [
  { title: "Cluster", kind: "wide", cell: ([cluster]) => name(cluster) },
  figure("Backlog", ([, it]) => it.replicationBacklog),
  figure("Lag", ([, it]) => it.replicationDelayInSeconds, (seconds) => `${seconds} s`),
  figure("Sent", ([, it]) => it.msgRateOut, rate),
  figure("Received", ([, it]) => it.msgRateIn, rate),
];

/** @param {TopicStats} stats */
export const replicationTroubles = ({ replication }) =>
  Object.entries(replication).map(
    ([cluster, { error }]) => error && notice("bad", `Replication to ${cluster} waits.`, sentence(error)),
  );

/** Nothing for a topic that is not replicated. @param {TopicStats} stats */
export function replicationCard({ replication }) {
  const rows = Object.entries(replication);
  return rows.length > 0 && card({ title: "Replication" }, table(COLUMNS, rows, ([cluster]) => cluster));
}
