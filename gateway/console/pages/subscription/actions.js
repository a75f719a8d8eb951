// Moves or deletes a subscription. Each of these loses or repeats messages, so each asks first.

import { call } from "../../core/api.js";
import { count, plural } from "../../core/format.js";
import { goTo } from "../../core/page.js";
import { ask } from "../../ui/dialog.js";
import { checkField, numberField, selectField, textField, timeField, when } from "../../ui/fields.js";
import { name } from "../../ui/parts.js";

/** @import { SubscriptionSubject } from "./index.js" */

export const EARLIEST = { ledgerId: -1, entryId: -1 };

const HOUR_MS = 3_600_000;
const PARTITIONS_HELP = "To move it in one partition alone, open that partition.";

/** @param {SubscriptionSubject} subject */
export function skip({ page, topic, partitions, title, stats }) {
  const { admin } = topic.subscription(title);
  /** @type {[string, string][]} */
  const choices = [
    ["some", "The oldest few"],
    ["all", `The whole backlog (${count(stats.msgBacklog)} now)`],
  ];
  const help = partitions > 0 && PARTITIONS_HELP;
  const extent = selectField("Skip", partitions > 0 ? choices.slice(1) : choices, { help });
  const amount = numberField("How many", 1, { required: true, help: "A batch counts as one." });
  return ask({
    title: "Skip messages?",
    text: ["They count as acknowledged, and no consumer of ", name(title), " will get them."],
    fields: [extent, when(() => extent.read() === "some", amount)],
    verb: "Skip",
    isDangerous: true,
    page,
    async run() {
      if (extent.read() === "all") return call("POST", `${admin}/skip_all`).then(() => "Skipped the whole backlog.");
      await call("POST", `${admin}/skip/${amount.read()}`);
      return `Skipped up to ${plural(amount.read() ?? 0, "message")}.`;
    },
  });
}

/** Written by hand, since ids may be too large for JavaScript's numbers. @param {string} id */
function placeOf(id) {
  const parts = /^(\d+):(\d+)(?::-?\d+(?::(\d+))?)?$/.exec(id);
  if (!parts) throw new Error(`“${id}” is not a message’s id, which looks like 12:345`);
  const [ledger, entry, batch] = parts.slice(1).map((part) => BigInt(part ?? -1));
  return `{"ledgerId":${ledger},"entryId":${entry},"batchIndex":${batch}}`;
}

/** @param {SubscriptionSubject} subject */
export function reset({ page, topic, partitions, title }) {
  const path = `${topic.subscription(title).admin}/resetcursor`;
  /** @type {[string, string][]} */
  const choices = [
    ["earliest", "The earliest message that is kept"],
    ["time", "A time"],
  ];
  if (partitions === 0) choices.push(["id", "A message, by its id"]);
  const target = selectField("Reset to", choices, { help: partitions > 0 && PARTITIONS_HELP });
  const time = when(() => target.read() === "time", timeField("Time", Date.now() - HOUR_MS));
  const id = when(() => target.read() === "id", textField("Message id", { required: true, placeholder: "12:345" }));
  return ask({
    title: "Reset this subscription?",
    text: [name(title), " gets every message from there on again, and skips all that are before it."],
    fields: [target, time, id],
    verb: "Reset",
    isDangerous: true,
    page,
    async run() {
      if (target.read() === "time") await call("POST", `${path}/${time.read()}`);
      else if (target.read() === "earliest") await call("POST", path, { json: EARLIEST });
      else await call("POST", path, { body: placeOf(id.read()), headers: { "Content-Type": "application/json" } });
      return `Reset the subscription ${title}.`;
    },
  });
}

/** @param {SubscriptionSubject} subject */
export function deleteSubscription({ topic, title, stats }) {
  const force = checkField("Disconnect its consumers", false, "One that comes back may create it again.");
  return ask({
    title: "Delete this subscription?",
    text: [name(title), ` loses its place and its backlog of ${plural(stats.msgBacklog, "message")}.`],
    fields: [stats.consumers.length > 0 && force],
    verb: "Delete subscription",
    isDangerous: true,
    async run() {
      await call("DELETE", `${topic.subscription(title).admin}?force=${force.read()}`);
      goTo(topic.link);
      return `Deleted the subscription ${title}.`;
    },
  });
}
