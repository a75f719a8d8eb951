// The audit log, of the cluster or of one tenant.

import { withQuery } from "../core/api.js";
import { div, h, span } from "../core/dom.js";
import { NOTHING, count, moment, sentence } from "../core/format.js";
import { badge, card, emptyState, muted, name } from "../ui/parts.js";
import { listing } from "../ui/table.js";
import { view } from "../ui/view.js";

/** @import { Page } from "../core/page.js" */
/** @import { AuditEvent } from "../core/types.js" */
/** @import { Column } from "../ui/table.js" */

const EVENTS_MAX = 1000;
const POLL_MS = 10_000;

/** @param {AuditEvent} event */
const outcomeOf = ({ refusal, failure }) => (refusal ? "Refused" : failure ? "Failed" : "Done");

/** @param {AuditEvent} event */
function describe({ action, body, refusal, failure }) {
  const reason = refusal ?? failure;
  return [h("code", {}, action), body && div("detail", h("code", {}, body)), reason && div("detail", sentence(reason))];
}

/** @type {Column<AuditEvent>[]} */
const COLUMNS = [
  { title: "Action", kind: "wide", cell: describe },
  { title: "Outcome", cell: (it) => badge(outcomeOf(it), it.refusal ? "warning" : it.failure ? "bad" : "plain") },
  { title: "Role", cell: (it) => (it.role ? name(it.role) : muted(NOTHING)) },
  { title: "Time", cell: (it) => span("unbroken", moment(it.time)) },
  { title: "From", cell: (it) => span("unbroken", it.address.replace(/:\d+$/, "")) },
];

/** @param {Page} page @param {string} path */
export async function auditCard(page, path) {
  const events = listing(page, {
    noun: "events",
    columns: COLUMNS,
    key: (event) => `${event.time} ${event.action}`,
    text: (event) => [event.action, event.role, event.address, event.body, outcomeOf(event)].join(" "),
    empty: () => emptyState("audit", "Nothing yet", "Each admin change and each refusal will be listed here."),
  });
  await page.live(() => page.get(withQuery(path, { limit: EVENTS_MAX })), events.show, POLL_MS);
  const help = `The last ${count(EVENTS_MAX)}, newest first.`;
  return card({ title: "Changes and refusals", help, actions: events.search }, events.body);
}

/** @param {Page} page */
export const auditPage = async (page) => view({ title: "Audit log" }, await auditCard(page, "/api/v1/audit"));
