// What an admin can do to a whole topic.

import { call } from "../../core/api.js";
import { plural } from "../../core/format.js";
import { PARTITIONS_MAX } from "../../core/names.js";
import { goTo } from "../../core/page.js";
import { ask } from "../../ui/dialog.js";
import { checkField, numberField } from "../../ui/fields.js";
import { name } from "../../ui/parts.js";
import { attempt, copy } from "../../ui/toast.js";

/** @import { MenuItem } from "../../ui/menu.js" */
/** @import { TopicSubject } from "./index.js" */

/** @param {TopicSubject} subject */
async function pause({ page, topic }) {
  const path = `${topic.api}/pause`;
  const paused = await page.get(path);
  const writes = checkField("Pause writes", Boolean(paused.writes), "Publishes are refused.");
  const reads = checkField("Pause reads", Boolean(paused.reads), "Consumers stay connected, and are sent nothing.");
  void ask({
    title: "Pause or resume this topic",
    fields: [writes, reads],
    verb: "Apply",
    page,
    async run() {
      const json = { writes: writes.read(), reads: reads.read() };
      if (json.writes || json.reads) return call("PUT", path, { json }).then(() => "Paused the topic.");
      return call("DELETE", path).then(() => "Resumed the topic.");
    },
  });
}

/** @param {TopicSubject} subject */
function addPartitions({ page, topic, partitions }) {
  const bounds = { required: true, min: partitions + 1, max: PARTITIONS_MAX };
  const total = numberField("Partitions in all", partitions + 1, bounds);
  return ask({
    title: "Add partitions?",
    text: "Keys then go to other partitions, so their order breaks once. Partitions cannot be taken away again.",
    fields: [total],
    verb: "Add partitions",
    isDangerous: true,
    page,
    async run() {
      await call("POST", `${topic.admin}/partitions`, { json: total.read() });
      return `The topic has ${plural(total.read() ?? 0, "partition")}.`;
    },
  });
}

/** @param {TopicSubject} subject */
function deleteTopic({ topic, partitions }) {
  const help = "Otherwise any client, even an open tail, stops the deletion. One that returns may create it again.";
  const force = checkField("Disconnect its clients", false, help);
  return ask({
    title: "Delete this topic?",
    text: [name(topic.local), " is deleted with all its messages and subscriptions. This cannot be undone."],
    fields: [force],
    verb: "Delete topic",
    isDangerous: true,
    typeToConfirm: topic.local,
    async run() {
      await call("DELETE", `${topic.admin}${partitions > 0 ? "/partitions" : ""}?force=${force.read()}`);
      goTo(topic.namespace.link);
      return `Deleted the topic ${topic.local}.`;
    },
  });
}

/** @param {TopicSubject} subject @param {boolean} isAdmin @returns {MenuItem[]} */
export function topicActions(subject, isAdmin) {
  const { topic, partitions } = subject;
  const canGrow = partitions > 0 && partitions < PARTITIONS_MAX;
  return [
    { text: "Copy its full name", run: () => copy(topic.name, "the name") },
    isAdmin && { text: "Pause or resume…", run: () => attempt(() => pause(subject)) },
    isAdmin && canGrow && { text: "Add partitions…", run: () => addPartitions(subject) },
    isAdmin && !topic.whole && { text: "Delete topic…", run: () => deleteTopic(subject), isDangerous: true },
  ];
}
