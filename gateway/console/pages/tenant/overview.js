// What a tenant uses, live, and its namespaces.

import { render, slot } from "../../core/dom.js";
import { byteRate, bytes, count, rate } from "../../core/format.js";
import { record } from "../../core/samples.js";
import { charts } from "../../ui/chart.js";
import { link, notice, tiles } from "../../ui/parts.js";
import { namespacesCard } from "./namespaces.js";
import { LIMITS, loadUse } from "./quota.js";

/** @import { Usage } from "../../core/types.js" */
/** @import { TenantSubject } from "./index.js" */

/** @type {[label: string, field: keyof Usage][]} */
const TILES = [
  ["Topics and partitions", "topics"],
  ["Connections", "connections"],
  ["Published", "publishMessagesPerSecond"],
  ["Stored", "storageBytes"],
];

/** @param {TenantSubject} subject */
export async function overviewTab(subject) {
  const { page, tenant } = subject;
  const summary = slot();
  const graphs = charts([
    { title: "Messages", lines: { publishMessagesPerSecond: "In" }, format: rate },
    { title: "Throughput", lines: { publishBytesPerSecond: "In", dispatchBytesPerSecond: "Out" }, format: byteRate },
    { title: "Storage", lines: { storageBytes: "One copy" }, format: bytes },
  ]);
  const following = page.live(
    () => loadUse(subject),
    ({ usage, quota }) => {
      const reached = LIMITS.filter(({ field, isRate }) => !isRate && usage[field] >= (quota[field] ?? Infinity));
      const warnings = reached.map(({ title, effect }) =>
        notice("warning", `The quota on ${title.toLowerCase()} is used up.`, effect, " ", quotaLink()),
      );
      const figures = tiles(
        TILES.map(([label, field]) => {
          const [format, limit] = [LIMITS.find((it) => it.field === field)?.format ?? count, quota[field]];
          return [label, format(usage[field]), typeof limit === "number" ? `of ${format(limit)}` : "no quota"];
        }),
      );
      render(summary, warnings, figures);
      graphs.show(record(tenant.link, usage));
    },
  );
  const quotaLink = () => link(`${tenant.link}/quota`, "See the quota");
  const [namespaces] = await Promise.all([namespacesCard(subject), following]);
  return [summary, graphs.element, namespaces];
}
