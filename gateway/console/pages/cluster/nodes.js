// The storage nodes, and taking one out of service.

import { call } from "../../core/api.js";
import { NOTHING, bytes } from "../../core/format.js";
import { segment } from "../../core/names.js";
import { ask } from "../../ui/dialog.js";
import { menuButton } from "../../ui/menu.js";
import { badge, emptyState, meter, muted, name } from "../../ui/parts.js";
import { listing } from "../../ui/table.js";

/** @import { Page } from "../../core/page.js" */
/** @import { StorageNode } from "../../core/types.js" */
/** @import { Column } from "../../ui/table.js" */

/** @param {Page} page @param {StorageNode} node */
function changeService(page, node) {
  const path = `/api/v1/storage/nodes/${segment(node.id)}/decommission`;
  const decommission = () =>
    ask({
      title: "Decommission this storage node?",
      text: [name(node.address), " gets no new ledgers, and its copies are made elsewhere. Keep it running meanwhile."],
      verb: "Decommission",
      isDangerous: true,
      page,
      run: () => call("PUT", path).then(() => "The node is being decommissioned."),
    });
  const keep = () =>
    ask({
      title: "Keep this storage node?",
      text: [name(node.address), " will get new ledgers again."],
      verb: "Keep it",
      page,
      run: () => call("DELETE", path).then(() => "The node stays in service."),
    });
  return node.state === "leaving"
    ? { text: "Call off the decommission…", run: keep }
    : { text: "Decommission…", run: decommission, isDangerous: true };
}

/** @param {StorageNode} node */
function stateOf({ state, trouble, damagedLedgers }) {
  if (state === "replaced") return badge("Replaced");
  if (trouble) return badge("Unavailable", "bad");
  if (damagedLedgers.length > 0) return badge("Damaged", "warning");
  return state === "leaving" ? badge("Leaving", "info") : badge("Active", "good");
}

/** A node that does not answer reports zeros. @param {StorageNode} node */
export const hasReported = (node) => node.storedBytes + node.freeBytes > 0;

/** @param {string} title @param {"storedBytes" | "freeBytes"} field @returns {Column<StorageNode>} */
const size = (title, field) => ({
  title,
  kind: "number",
  weight: (node) => node[field],
  cell: (node) => (hasReported(node) ? bytes(node[field]) : muted(NOTHING)),
});

/** @param {Page} page */
export function nodeListing(page) {
  /** @type {Column<StorageNode>[]} */
  const columns = [
    { title: "Node", kind: "wide", cell: (node) => name(node.address) },
    { title: "State", cell: stateOf },
    { title: "Rack", cell: (node) => (node.rack ? name(node.rack) : muted(NOTHING)) },
    { title: "Group", cell: (node) => name(node.group) },
    size("Stored", "storedBytes"),
    size("Free", "freeBytes"),
    {
      title: "Full",
      cell: (node) =>
        hasReported(node) ? meter(node.storedBytes, node.storedBytes + node.freeBytes, "Space used") : muted(NOTHING),
    },
    {
      title: "Actions",
      kind: "actions",
      cell: (node) =>
        node.state !== "replaced" &&
        menuButton(`Actions for ${node.address}`, () => [changeService(page, node)], { kind: "quiet" }),
    },
  ];
  return listing(page, {
    noun: "nodes",
    prefix: "nodes-",
    columns,
    key: (node) => node.id,
    text: (node) => `${node.address} ${node.rack} ${node.group}`,
    empty: () => emptyState("server", "No storage nodes", "Start some with geminga storage-node."),
  });
}

/** @param {Page} page */
export const scrub = (page) =>
  ask({
    title: "Scrub all ledgers now?",
    text: "The controller checks every copy of every ledger, and mends what is damaged. That reads all stored data.",
    verb: "Scrub",
    page,
    run: () => call("POST", "/api/v1/storage/scrub").then(() => "The scrub has been asked for."),
  });
