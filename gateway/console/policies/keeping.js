// The policies on how long messages, subscriptions and topics last.

import { call, withQuery } from "../core/api.js";
import { BYTE_UNITS, TIME_UNITS, bytes, duration } from "../core/format.js";
import { quantityField, selectField, when } from "../ui/fields.js";
import { NO_LIMIT, aTime, joined, limitOrNull, onBoth, post, timeUnitsFrom } from "./policy.js";

/** @import { Units } from "../core/format.js" */
/** @import { Policy } from "./policy.js" */

const MIB = 1 << 20;

/** @type {Units} */
const MIB_UNITS = BYTE_UNITS.filter(([, size]) => size >= MIB).map(([unit, size]) => [unit, size / MIB]);

/** @type {Record<string, string>} */
const QUOTA_ACTIONS = {
  producer_request_hold: "producers wait",
  producer_exception: "publishes are refused",
  consumer_backlog_eviction: "the oldest messages are dropped",
};

/** @type {Record<string, string>} */
const IDLE_MODES = {
  delete_when_no_subscriptions: "it has no subscriptions",
  delete_when_subscriptions_caught_up: "its subscriptions have no backlog",
};

/** @type {Policy} */
const RETENTION = {
  title: "Retention",
  help: "What is kept after it is acknowledged. Where none is set, a topic with no subscription keeps 24 hours.",
  routes: onBoth("retention"),
  describe({ retentionTimeInMinutes: minutes, retentionSizeInMB: size }) {
    if (minutes === 0) return "Nothing";
    return joined([minutes > 0 && duration(minutes * 60), size > 0 && bytes(size * MIB)], " or ", "Everything");
  },
  edit(value) {
    const hints = { placeholder: NO_LIMIT };
    const keeps = selectField("Keep", [
      ["some", "Messages within these limits"],
      ["none", "Nothing"],
    ]);
    const minutes = limitOrNull(value?.retentionTimeInMinutes);
    const time = quantityField("For", minutes, timeUnitsFrom(60), { ...hints, unit: "days" });
    const size = quantityField("Up to", limitOrNull(value?.retentionSizeInMB), MIB_UNITS, { ...hints, unit: "GiB" });
    const isKeeping = () => keeps.read() === "some";
    const limit = (/** @type {typeof time} */ field) => (isKeeping() ? (field.read() ?? -1) : 0);
    return {
      fields: [keeps, when(isKeeping, time), when(isKeeping, size)],
      read: () => ({ retentionTimeInMinutes: limit(time), retentionSizeInMB: limit(size) }),
    };
  },
  risk: (value) =>
    (value?.retentionTimeInMinutes !== -1 || value.retentionSizeInMB !== -1) &&
    "Acknowledged messages that are past the new limits are deleted for good.",
};

/** @param {"size" | "age"} kind @returns {Policy} */
function backlogQuota(kind) {
  const { type, key, units, unit, format } =
    kind === "size"
      ? { type: "destination_storage", key: "limitSize", units: BYTE_UNITS, unit: "GiB", format: bytes }
      : { type: "message_age", key: "limitTime", units: TIME_UNITS, unit: "hours", format: duration };
  return {
    title: `Backlog quota by ${kind}`,
    help: `What happens once a subscription’s backlog is too ${kind === "size" ? "large" : "old"}.`,
    routes: onBoth(`backlogQuota?backlogQuotaType=${type}`),
    readPath: (path) => path.replace(/\?.*/, "Map"),
    pick: (quotas) => quotas[type] ?? null,
    describe(value) {
      const isLimited = kind === "size" ? value[key] >= 0 : value[key] > 0;
      return isLimited ? `${format(value[key])}, then ${QUOTA_ACTIONS[value.policy]}` : NO_LIMIT;
    },
    edit(value) {
      const limit = quantityField("Limit", value?.[key] >= 0 ? value[key] : null, units, {
        placeholder: NO_LIMIT,
        unit,
      });
      const action = selectField("At the limit", Object.entries(QUOTA_ACTIONS), { value: value?.policy });
      return { fields: [limit, action], read: () => ({ [key]: limit.read() ?? -1, policy: action.read() }) };
    },
    risk: (value) => value?.policy === "consumer_backlog_eviction" && "Messages past the limit are never delivered.",
  };
}

/** @type {Policy} */
const IDLE_TOPICS = {
  title: "Deleting idle topics",
  help: "Deletes a topic that has had no clients for a time.",
  routes: onBoth("inactiveTopicPolicies"),
  describe: ({ deleteWhileInactive, maxInactiveDurationSeconds: seconds, inactiveTopicDeleteMode: mode }) =>
    deleteWhileInactive ? `After ${duration(seconds)}, if ${IDLE_MODES[mode]}` : "Never",
  edit(value) {
    const seconds = value?.deleteWhileInactive ? value.maxInactiveDurationSeconds : null;
    const time = quantityField("After", seconds, TIME_UNITS, { placeholder: "Never", unit: "days" });
    const mode = selectField("Only if", Object.entries(IDLE_MODES), { value: value?.inactiveTopicDeleteMode });
    const read = () => ({
      deleteWhileInactive: time.read() !== null,
      maxInactiveDurationSeconds: time.read() ?? 0,
      inactiveTopicDeleteMode: mode.read(),
    });
    return { fields: [time, mode], read };
  },
  risk: (value) => Boolean(value?.deleteWhileInactive) && "Topics that are idle for that long are deleted for good.",
};

/** @type {Policy[]} */
export const KEEPING = [
  RETENTION,
  {
    title: "Message TTL",
    help: "When a message that nobody has acknowledged expires.",
    routes: onBoth("messageTTL"),
    ...aTime("Expire after", 1),
    save: (path, messageTTL, level) =>
      level === "topic" ? call("POST", withQuery(path, { messageTTL })) : post(path, messageTTL, level),
    risk: (value) => value > 0 && "Waiting messages that are older than that expire now, and are never delivered.",
  },
  backlogQuota("size"),
  backlogQuota("age"),
  {
    title: "Subscription expiry",
    help: "When a subscription with no consumer is deleted.",
    routes: onBoth("subscriptionExpirationTime"),
    ...aTime("Delete after", 60),
    risk: (value) => value > 0 && "Subscriptions with no consumer for that long are deleted with their backlogs.",
  },
  IDLE_TOPICS,
];
