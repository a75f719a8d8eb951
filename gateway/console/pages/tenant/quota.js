// A tenant's quota, beside what it uses.

import { call } from "../../core/api.js";
import { div, render, slot } from "../../core/dom.js";
import { BYTE_UNITS, byteRate, bytes, count, rate } from "../../core/format.js";
import { ask } from "../../ui/dialog.js";
import { numberField, quantityField } from "../../ui/fields.js";
import { button, card, meter, muted } from "../../ui/parts.js";
import { table } from "../../ui/table.js";

/** @import { Quota, Usage } from "../../core/types.js" */
/** @import { TenantSubject } from "./index.js" */

/**
 * @typedef {object} Limit
 * @property {keyof Usage} field
 * @property {string} title
 * @property {(value: number) => string} format
 * @property {string} effect What happens at the limit.
 * @property {boolean} [isRate]
 * @property {string} [unit] The one to offer, if it is a size.
 */

const WAITING = { effect: "Producers wait.", isRate: true };

/** @type {Limit[]} */
export const LIMITS = [
  { field: "publishMessagesPerSecond", title: "Messages published a second", format: rate, ...WAITING },
  { field: "publishBytesPerSecond", title: "Bytes published a second", format: byteRate, unit: "MiB", ...WAITING },
  {
    field: "dispatchBytesPerSecond",
    title: "Bytes delivered a second",
    format: byteRate,
    unit: "MiB",
    effect: "Consumers wait.",
    isRate: true,
  },
  { field: "storageBytes", title: "Storage", format: bytes, unit: "GiB", effect: "Publishes are refused." },
  { field: "connections", title: "Connections", format: count, effect: "New producers and consumers are refused." },
  { field: "topics", title: "Topics", format: count, effect: "New topics and partitions are refused." },
];

/** @param {TenantSubject} subject @returns {Promise<{usage: Usage, quota: Quota}>} */
export async function loadUse({ page, tenant }) {
  const [usage, quota] = await Promise.all([page.get(`${tenant.api}/usage`), page.get(`${tenant.api}/quota`)]);
  return { usage, quota: quota ?? {} };
}

/** @param {TenantSubject} subject @param {Quota} quota */
function editQuota({ page, tenant }, quota) {
  const placeholder = "No limit";
  const fields = LIMITS.map(({ field, title, unit, isRate }) =>
    unit
      ? quantityField(title, quota[field], BYTE_UNITS, { placeholder, unit })
      : numberField(title, quota[field], { placeholder, min: isRate ? 1 : 0 }),
  );
  return ask({
    title: "Edit the quota",
    text: "Lowering a limit closes and deletes nothing.",
    fields,
    verb: "Save",
    page,
    async run() {
      const json = Object.fromEntries(LIMITS.map(({ field }, index) => [field, fields[index].read()]));
      await call("PUT", `${tenant.api}/quota`, { json });
      return "Saved the quota.";
    },
  });
}

/** @param {Usage} usage @param {Quota} quota */
function quotaTable(usage, quota) {
  /** @param {Limit} limit */
  const most = ({ field, format }) => (typeof quota[field] === "number" ? format(quota[field]) : muted("No limit"));
  /** @param {Limit} limit */
  const share = ({ field, title }) => typeof quota[field] === "number" && meter(usage[field], quota[field], title);
  return table(
    [
      {
        title: "Resource",
        kind: "wide",
        cell: (it) => [it.title, div("detail", `At the limit: ${it.effect.toLowerCase()}`)],
      },
      { title: "Used", kind: "number", cell: ({ field, format }) => format(usage[field]) },
      { title: "Limit", kind: "number", cell: most },
      Object.values(quota).some((limit) => limit !== null) && { title: "Share", cell: share },
    ],
    LIMITS,
  );
}

/** @param {TenantSubject} subject */
export async function quotaTab(subject) {
  const { isSuperuser } = subject.page.session;
  const [body, actions] = [slot(), slot()];
  await subject.page.live(
    () => loadUse(subject),
    ({ usage, quota }) => {
      render(actions, isSuperuser && button("Edit quota", () => editQuota(subject, quota), { kind: "primary" }));
      render(body, quotaTable(usage, quota));
    },
  );
  const help = `It holds over all gateways together.${isSuperuser ? "" : " Only a superuser can change it."}`;
  return card({ title: "Quota and use", help, actions }, body);
}
