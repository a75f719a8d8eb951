// Judges the cluster from what its owners and storage nodes report.

import { plural, sentence } from "../../core/format.js";

/** @import { Owner, Storage, StorageNode } from "../../core/types.js" */

/** @typedef {{owners: Owner[], storage: Storage, hasController: boolean}} Cluster */
/** @typedef {{tone: "bad" | "warning" | "info", title: string, advice: string}} Finding */

const FREE_SHARE_MIN = 0.1;

/** @param {StorageNode} node @returns {(Finding | false)[]} */
function nodeFindings(node) {
  const { state, trouble, damagedLedgers, freeBytes, storedBytes } = node;
  const subject = `Storage node ${node.address}`;
  if (state === "replaced") return [];
  return [
    Boolean(trouble) && { tone: "bad", title: `${subject} takes no messages.`, advice: sentence(trouble ?? "") },
    damagedLedgers.length > 0 && {
      tone: "warning",
      title: `${subject} has ${plural(damagedLedgers.length, "damaged ledger")}.`,
      advice: "The controller mends them from other copies, where there are any. Check the disk.",
    },
    !trouble &&
      freeBytes < FREE_SHARE_MIN * (freeBytes + storedBytes) && {
        tone: "warning",
        title: `${subject} is nearly full.`,
        advice: "Add space or a node, shorten retention, or clear backlogs.",
      },
    state === "leaving" && {
      tone: "info",
      title: `${subject} is being decommissioned.`,
      advice: "Stop it once it is no longer listed.",
    },
  ];
}

/** @param {Cluster} cluster @returns {Finding[]} */
export function findingsOf({ owners, storage, hasController }) {
  /** @type {(Finding | false)[]} */
  const findings = [
    Boolean(storage.halted) && { tone: "bad", title: "Storage is halted.", advice: sentence(storage.halted ?? "") },
    owners.every((owner) => owner.isDraining) && {
      tone: "bad",
      title: "No topic owner is serving.",
      advice: "No topic can be used until one starts.",
    },
    storage.nodes.length === 0 && {
      tone: "bad",
      title: "No storage node has joined.",
      advice: "No message can be stored until enough have.",
    },
    !hasController && {
      tone: "warning",
      title: "No controller is running.",
      advice: "Messages flow, but nothing is balanced, repaired or deleted until one starts.",
    },
    ...storage.nodes.flatMap(nodeFindings),
  ];
  return findings.filter((finding) => finding !== false);
}
