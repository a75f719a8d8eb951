// One function, source or sink.

import { call, request } from "../../core/api.js";
import { div, h, render, slot } from "../../core/dom.js";
import { NOTHING, count, moment, sentence, sum } from "../../core/format.js";
import { ON_CHANGE } from "../../core/page.js";
import { menuButton } from "../../ui/menu.js";
import { button, card, emptyState, facts, name, notice, tiles } from "../../ui/parts.js";
import { figure, table } from "../../ui/table.js";
import { attempt } from "../../ui/toast.js";
import { tabbedView } from "../../ui/view.js";
import { deleteComponent, editCode, trigger } from "./actions.js";
import { loadInstances, stateBadge } from "./status.js";

/** @import { Component } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { Column } from "../../ui/table.js" */
/** @import { Tab } from "../../ui/view.js" */
/** @import { Instance } from "./status.js" */

/** @typedef {{page: Page, component: Component, overview: HTMLElement}} Subject */
/** @typedef {{time: number, instance: number, text: string}} Line */

const ERRORS_SHOWN = 20;

/** @param {Subject} subject */
const isFunction = ({ component }) => component.kind === "function";

/** @type {Tab<Subject>[]} */
const TABS = [
  { title: "Overview", path: "", content: async ({ overview }) => overview },
  { title: "Code", path: "code", content: codeTab, isOffered: isFunction },
  { title: "Log", path: "log", content: logTab, isOffered: isFunction },
  { title: "Config", path: "config", content: configTab },
];

/** @type {Column<Instance>[]} */
const INSTANCE_COLUMNS = [
  { title: "Instance", cell: (it) => String(it.number) },
  { title: "State", cell: (it) => stateBadge([it]) },
  { title: "Worker", cell: (it) => name(it.worker || NOTHING) },
  figure("Processed", (it) => it.processed),
  figure("Failures", (it) => it.failed),
  figure("Restarts", (it) => it.restarts),
];

/** The newest first. @param {string} title @param {Line[]} lines */
function linesTable(title, lines) {
  /** @type {Column<Line>[]} */
  const columns = [
    { title, kind: "wide", cell: (line) => h("code", {}, name(line.text)) },
    { title: "Instance", cell: (line) => String(line.instance) },
    { title: "Time", cell: (line) => moment(line.time) },
  ];
  return table(columns, lines.toSorted((a, b) => a.time - b.time).reverse());
}

/** @param {Instance[]} instances */
function overviewOf(instances) {
  const total = (/** @type {(instance: Instance) => number} */ part) => count(sum(instances, part));
  const errors = instances.flatMap((it) => it.errors).sort((a, b) => a.time - b.time);
  const trouble = instances.find((it) => it.error);
  const help = "Each counts from when it was last placed on a worker.";
  return [
    trouble && notice("bad", `Instance ${trouble.number} is not running.`, name(sentence(trouble.error))),
    tiles([
      ["Received", total((it) => it.received)],
      ["Processed", total((it) => it.processed)],
      ["Failures", total((it) => it.failed)],
      ["Restarts", total((it) => it.restarts)],
    ]),
    card({ title: "Instances", help }, table(INSTANCE_COLUMNS, instances)),
    errors.length > 0 && card({ title: "Latest errors" }, linesTable("Error", errors.slice(-ERRORS_SHOWN))),
  ];
}

/** @param {Subject} subject */
async function codeTab({ page, component }) {
  const code = h("pre", { tabindex: 0 });
  const load = async () => (await request("GET", `${component.admin}/download`, { signal: page.signal })).text();
  await page.live(load, (text) => render(code, text), ON_CHANGE);
  const edit = button("Edit", () => editCode(page, component, code.textContent ?? ""));
  return card({ title: "Code", actions: edit }, div("card-body", div("payload", code)));
}

/** @param {Subject} subject */
async function logTab({ page, component }) {
  const body = slot();
  const none = () => emptyState("audit", "Nothing is logged", "What the function gives to console.log appears here.");
  const show = (/** @type {Line[]} */ lines) => render(body, lines.length > 0 ? linesTable("Line", lines) : none());
  await page.live(() => page.get(`${component.api}/logs`), show);
  return card({ title: "Log", help: "The latest 50 lines of each instance. A logTopic gets them all." }, body);
}

/** @param {Subject} subject */
async function configTab({ page, component }) {
  const fields = Object.entries(await page.get(component.admin));
  const shown = (/** @type {unknown} */ value) => name(typeof value === "string" ? value : JSON.stringify(value));
  const help = `Change it with geminga admin ${component.kind}s update.`;
  return card({ title: "Config", help }, div("card-body", facts(fields.map(([field, value]) => [field, shown(value)]))));
}

/** @param {Page} page @param {Component} component @param {string} tab */
export async function componentPage(page, component, tab) {
  const { namespace, local, title, kind, link, admin } = component;
  const [badges, toggle, overview] = [slot(), slot(), div("stack")];
  const order = (/** @type {string} */ verb) => attempt(() => call("POST", `${admin}/${verb}`).then(() => page.refresh()));
  /** @param {Instance[]} instances */
  const show = (instances) => {
    const isStopped = instances.some((it) => it.isStopped);
    render(badges, stateBadge(instances));
    render(toggle, button(isStopped ? "Start" : "Stop", () => order(isStopped ? "start" : "stop")));
    render(overview, ...overviewOf(instances));
  };
  await page.live(() => loadInstances(page, component), show);
  const subject = { page, component, overview };
  const actions = [
    isFunction(subject) && button("Trigger", () => trigger(component), { icon: "send" }),
    toggle,
    menuButton("More actions", () => [
      { text: "Restart", run: () => order("restart") },
      { text: `Delete ${kind}…`, run: () => deleteComponent(component), isDangerous: true },
    ]),
  ];
  /** @type {[string, string][]} */
  const trail = [
    [namespace.tenant.name, namespace.tenant.link],
    [namespace.local, `${namespace.link}/functions`],
  ];
  return tabbedView({ title: local, kind: title, link, trail, badges, actions }, TABS, subject, tab);
}
