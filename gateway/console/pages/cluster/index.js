// The cluster's health, load, owners and storage nodes.

import { ifFound, request, withQuery } from "../../core/api.js";
import { render, slot } from "../../core/dom.js";
import { byteRate, bytes, count, millis, plural, rate, sum } from "../../core/format.js";
import { Tenant } from "../../core/names.js";
import { record } from "../../core/samples.js";
import { charts } from "../../ui/chart.js";
import { badge, button, card, emptyState, link, name, notice, tiles } from "../../ui/parts.js";
import { figure, listing } from "../../ui/table.js";
import { attempt } from "../../ui/toast.js";
import { view } from "../../ui/view.js";
import { findingsOf } from "./health.js";
import { hasReported, nodeListing, scrub } from "./nodes.js";

/** @import { Page } from "../../core/page.js" */
/** @import { Owner, Usage } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { Cluster } from "./health.js" */

/** Traffic takes a request for each tenant. With more of them, the owners' load stands in for it. */
const TENANTS_SUMMED_MAX = 12;

/** Not a number while the owner has no report on the load board. @param {Owner} owner */
const loadOf = (owner) => sum(owner.bundles, (bundle) => bundle.load ?? NaN);

/** @param {Owner} owner */
const topicsOf = (owner) => sum(owner.bundles, (bundle) => bundle.topics ?? NaN);

/** @param {Owner} owner */
const bundlesLink = ({ address, bundles }) => link(withQuery("#/bundles", { search: address }), count(bundles.length));

/** @type {Column<Owner>[]} */
const OWNER_COLUMNS = [
  { title: "Owner", kind: "wide", cell: (owner) => name(owner.address) },
  { title: "State", cell: (owner) => (owner.isDraining ? badge("Draining", "info") : badge("Serving", "good")) },
  { title: "Bundles", kind: "number", weight: (owner) => owner.bundles.length, cell: bundlesLink },
  figure("Loaded topics", topicsOf),
  figure("Load score", loadOf),
];

/** @param {Page} page @returns {Promise<Cluster>} */
async function loadCluster(page) {
  const [owners, storage, leader] = await Promise.all([
    page.get("/api/v1/owners"),
    page.get("/api/v1/storage"),
    ifFound(page.get("/admin/v2/brokers/leaderBroker")),
  ]);
  return { owners, storage, hasController: leader !== null };
}

/** @param {Page} page @returns {Promise<Usage[]>} */
async function loadUsages(page) {
  const asked = page.session.tenants.map((tenant) => ifFound(page.get(`${new Tenant(tenant).api}/usage`)));
  return (await Promise.all(asked)).filter((usage) => usage !== null);
}

const testRoundTrip = () =>
  attempt(async () => {
    const start = performance.now();
    await request("GET", "/admin/v2/brokers/health");
    return `A message was stored and read back in ${millis(performance.now() - start)}.`;
  });

/** Null while a node is silent, since a chart would show its share as lost. @param {Cluster} cluster */
function storedIn({ storage }) {
  const nodes = storage.nodes.filter((node) => node.state !== "replaced");
  return nodes.every(hasReported) ? sum(nodes, (node) => node.storedBytes) : null;
}

/** @param {Cluster} cluster */
function summaryOf({ owners, storage }) {
  const nodes = storage.nodes.filter((node) => node.state !== "replaced");
  const bundles = sum(owners, (owner) => owner.bundles.length);
  const up = nodes.filter((node) => !node.trouble).length;
  return tiles([
    ["Topic owners", count(owners.length), `${plural(bundles, "bundle")} in use`],
    ["Storage nodes", `${count(up)} of ${count(nodes.length)}`, "taking messages"],
    ["Stored", bytes(sum(nodes, (it) => it.storedBytes)), `${bytes(sum(nodes, (it) => it.freeBytes))} free`],
    ["Ledgers to check", count(storage.ledgersToAudit), `${count(storage.ledgersToScrub)} due for a scrub`],
  ]);
}

/** @param {Page} page */
export async function clusterPage(page) {
  const [verdict, summary] = [slot(), slot()];
  const showsTraffic = page.session.tenants.length <= TENANTS_SUMMED_MAX;
  const graphs = charts([
    showsTraffic && { title: "Messages", lines: { published: "In" }, format: rate },
    showsTraffic && { title: "Throughput", lines: { bytesIn: "In", bytesOut: "Out" }, format: byteRate },
    !showsTraffic && { title: "Load", lines: { load: "Score" }, format: count, idle: "The owners have not reported" },
    { title: "Storage", lines: { stored: "All copies" }, format: bytes },
  ]);
  const nodes = nodeListing(page);
  const owners = listing(page, {
    noun: "owners",
    prefix: "owners-",
    columns: OWNER_COLUMNS,
    key: (owner) => owner.id,
    text: (owner) => owner.address,
    empty: () => emptyState("server", "No topic owners", "Start one with geminga topic-owner."),
  });

  await page.live(
    () => Promise.all([loadCluster(page), showsTraffic ? loadUsages(page) : []]),
    ([cluster, usages]) => {
      const findings = findingsOf(cluster);
      const isHealthy = findings.every((finding) => finding.tone === "info");
      render(verdict, isHealthy ? badge("Healthy", "good") : badge("Needs attention", "bad"));
      render(
        summary,
        findings.map(({ tone, title, advice }) => notice(tone, title, advice)),
        summaryOf(cluster),
      );
      const load = sum(cluster.owners, loadOf);
      graphs.show(
        record("cluster", {
          published: sum(usages, (usage) => usage.publishMessagesPerSecond),
          bytesIn: sum(usages, (usage) => usage.publishBytesPerSecond),
          bytesOut: sum(usages, (usage) => usage.dispatchBytesPerSecond),
          load: Number.isNaN(load) ? null : load,
          stored: storedIn(cluster),
        }),
      );
      owners.show(cluster.owners);
      nodes.show(cluster.storage.nodes);
    },
  );

  const help = "The load score weighs traffic and loaded topics. The controller balances bundles by it.";
  const actions = button("Test a round trip", testRoundTrip, { icon: "pulse" });
  return view({ title: "Cluster", badges: verdict, actions }, [
    summary,
    graphs.element,
    card({ title: "Topic owners", help, actions: owners.search }, owners.body),
    card({ title: "Storage nodes", actions: [nodes.search, button("Scrub…", () => scrub(page))] }, nodes.body),
  ]);
}
