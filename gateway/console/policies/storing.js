// The policies on how messages are stored.

import { call } from "../core/api.js";
import { BYTE_UNITS, TIME_UNITS, bytes, duration } from "../core/format.js";
import { numberField, quantityField } from "../ui/fields.js";
import { aSize, aSwitch, joined, onBoth } from "./policy.js";

/** @import { Policy } from "./policy.js" */

const TIER_BYTES = "managedLedgerOffloadThresholdInBytes";
const TIER_SECONDS = "managedLedgerOffloadThresholdInSeconds";

/** Here 0 is a limit, and only less is none. @param {number | null | undefined} value */
const threshold = (value) => ((value ?? -1) >= 0 ? value : null);

/** @type {Policy} */
const REPLICATION = {
  title: "Persistence",
  help: "How many storage nodes hold each new ledger.",
  routes: onBoth("persistence"),
  describe: (it) =>
    `Ensemble ${it.bookkeeperEnsemble}, write ${it.bookkeeperWriteQuorum}, ack ${it.bookkeeperAckQuorum}`,
  edit(value) {
    const field = (/** @type {string} */ label, /** @type {string} */ key, /** @type {string} */ help) => ({
      key,
      ...numberField(label, value?.[key], { required: true, help }),
    });
    const fields = [
      field("Ensemble", "bookkeeperEnsemble", "The nodes that a ledger is spread over."),
      field("Write quorum", "bookkeeperWriteQuorum", "The copies of each message."),
      field("Ack quorum", "bookkeeperAckQuorum", "The copies that are synced before a publish is acknowledged."),
    ];
    return { fields, read: () => ({ ...value, ...Object.fromEntries(fields.map((it) => [it.key, it.read()])) }) };
  },
};

/** @type {Policy} */
const TIERING = {
  title: "Tiering",
  help: "When older ledgers move to the tier.",
  routes: onBoth("offloadPolicies"),
  clearPath: (path, level) => (level === "topic" ? path : path.replace(/offloadPolicies$/, "removeOffloadPolicies")),
  describe: (value) =>
    joined(
      [
        threshold(value[TIER_BYTES]) !== null && `Past ${bytes(value[TIER_BYTES])}`,
        threshold(value[TIER_SECONDS]) !== null && `After ${duration(value[TIER_SECONDS])}`,
      ],
      " · ",
      "Never",
    ),
  edit(value) {
    const placeholder = "Never";
    const size = quantityField("Past a size of", threshold(value?.[TIER_BYTES]), BYTE_UNITS, {
      placeholder,
      unit: "GiB",
    });
    const age = quantityField("At an age of", threshold(value?.[TIER_SECONDS]), TIME_UNITS, {
      placeholder,
      unit: "days",
    });
    const read = () => ({ ...value, [TIER_BYTES]: size.read() ?? -1, [TIER_SECONDS]: age.read() ?? -1 });
    return { fields: [size, age], read };
  },
};

/** @type {Policy[]} */
export const STORING = [
  {
    title: "Deduplication",
    help: "Stores a producer’s repeated message once.",
    routes: { namespace: "deduplication", topic: "deduplicationEnabled" },
    ...aSwitch("Deduplication"),
  },
  {
    title: "Compaction",
    help: "How much is published before the latest value of each key is gathered again.",
    routes: onBoth("compactionThreshold"),
    ...aSize("Compact after", "Never"),
    save: (path, json, level) => call(level === "topic" ? "POST" : "PUT", path, { json }),
  },
  REPLICATION,
  TIERING,
];
