// A namespace's functions, sources and sinks.

import { ifFound } from "../../core/api.js";
import { sum } from "../../core/format.js";
import { Component } from "../../core/names.js";
import { button, card, command, emptyState, link, name } from "../../ui/parts.js";
import { figure, listing } from "../../ui/table.js";
import { createFunction } from "./actions.js";
import { loadInstances, stateBadge } from "./status.js";

/** @import { Namespace } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { Instance } from "./status.js" */

/** @typedef {{component: Component, instances: Instance[]}} Row */

/** @type {Column<Row>[]} */
const COLUMNS = [
  { title: "Name", kind: "wide", cell: ({ component }) => link(component.link, name(component.local)) },
  { title: "Kind", cell: ({ component }) => component.title },
  { title: "State", cell: ({ instances }) => stateBadge(instances) },
  figure("Instances", ({ instances }) => instances.length),
  figure("Processed", ({ instances }) => sum(instances, (it) => it.processed)),
  figure("Failures", ({ instances }) => sum(instances, (it) => it.failed)),
];

/** @param {Page} page @param {Namespace} namespace @param {string} kind @returns {Promise<Row[]>} */
async function loadKind(page, namespace, kind) {
  /** @type {string[]} */
  const names = await page.get(`/admin/v3/${kind}s/${namespace.path}`);
  const load = async (/** @type {string} */ local) => {
    const component = new Component(kind, namespace, local);
    const instances = await ifFound(loadInstances(page, component));
    return instances ? [{ component, instances }] : [];
  };
  return (await Promise.all(names.map(load))).flat();
}

/** @param {Page} page @param {Namespace} namespace */
export async function componentsCard(page, namespace) {
  const advice = "A function is a few lines of JavaScript that run on each message. For a connector, see:";
  const rows = listing(page, {
    noun: "functions",
    columns: COLUMNS,
    key: (row) => row.component.link,
    text: (row) => row.component.local,
    empty: () => emptyState("code", "No functions or connectors", advice, command("geminga admin sinks create --help")),
  });
  const load = async () => (await Promise.all(Component.KINDS.map((kind) => loadKind(page, namespace, kind)))).flat();
  await page.live(load, rows.show);
  const add = button("New function", () => createFunction(namespace), { kind: "primary", icon: "plus" });
  return card({ title: "Functions and connectors", actions: [rows.search, add] }, rows.body);
}
