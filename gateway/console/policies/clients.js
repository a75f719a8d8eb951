// The policies that limit clients: their rates, their numbers, and what they may do.

import { BYTE_UNITS, TIME_UNITS, bytes, duration, plural } from "../core/format.js";
import { PARTITIONS_MAX } from "../core/names.js";
import { checksField, numberField, quantityField, when } from "../ui/fields.js";
import { NO_LIMIT, aCount, aSize, aSwitch, joined, limitOrNull, onBoth } from "./policy.js";

/** @import { Kind, Policy } from "./policy.js" */

const TYPES = ["Exclusive", "Failover", "Shared", "Key_Shared", "Broadcast"];
const UNACKED_HELP = "For Shared and Key_Shared. Delivery pauses until some are acknowledged.";

/** @param {"publish" | "dispatch"} direction @returns {Kind} */
function aRate(direction) {
  const [messagesKey, bytesKey] = [`${direction}ThrottlingRateInMsg`, `${direction}ThrottlingRateInByte`];
  // The console sets a period of one second, and keeps any other that is there.
  const period = (/** @type {any} */ value) => limitOrNull(value?.ratePeriodInSecond) ?? 1;
  const each = (/** @type {any} */ value) => (period(value) === 1 ? "a second" : `in ${duration(period(value))}`);
  return {
    describe(value) {
      const [messages, size] = [value[messagesKey], value[bytesKey]];
      const limits = joined([messages > 0 && plural(messages, "message"), size > 0 && bytes(size)], " or ", "");
      const extra = value.relativeToPublishRate ? " over the publish rate" : "";
      return limits ? `${limits} ${each(value)}${extra}` : NO_LIMIT;
    },
    edit(value) {
      const hints = { placeholder: NO_LIMIT, unit: "MiB" };
      const messages = numberField(`Messages ${each(value)}`, limitOrNull(value?.[messagesKey]), hints);
      const size = quantityField(`Bytes ${each(value)}`, limitOrNull(value?.[bytesKey]), BYTE_UNITS, hints);
      const kept = direction === "dispatch" && { ...value, ratePeriodInSecond: period(value) };
      const read = () => ({ ...kept, [messagesKey]: messages.read() ?? -1, [bytesKey]: size.read() ?? -1 });
      return { fields: [messages, size], read };
    },
  };
}

/** @type {Policy[]} */
export const RATES = [
  {
    title: "Publish rate",
    help: "For each topic or partition. Producers wait, and nothing is dropped.",
    routes: onBoth("publishRate"),
    ...aRate("publish"),
  },
  {
    title: "Delivery rate",
    help: "For all subscriptions of a topic or partition together.",
    routes: onBoth("dispatchRate"),
    ...aRate("dispatch"),
  },
  {
    title: "Delivery rate per subscription",
    help: "For each subscription, on each partition.",
    routes: onBoth("subscriptionDispatchRate"),
    ...aRate("dispatch"),
  },
];

/** @type {Policy[]} */
export const LIMITS = [
  {
    title: "Topics",
    help: "Each partition counts.",
    routes: { namespace: "maxTopicsPerNamespace" },
    pick: limitOrNull,
    ...aCount(),
  },
  {
    title: "Producers",
    help: "On each topic or partition.",
    routes: { namespace: "maxProducersPerTopic", topic: "maxProducers" },
    ...aCount(),
  },
  {
    title: "Consumers",
    help: "On each topic or partition, with its readers.",
    routes: { namespace: "maxConsumersPerTopic", topic: "maxConsumers" },
    ...aCount(),
  },
  { title: "Subscriptions", help: "On each topic.", routes: onBoth("maxSubscriptionsPerTopic"), ...aCount() },
  {
    title: "Consumers per subscription",
    help: "Those that are connected stay when it is lowered.",
    routes: onBoth("maxConsumersPerSubscription"),
    ...aCount(),
  },
  {
    title: "Unacked per consumer",
    help: UNACKED_HELP,
    routes: { namespace: "maxUnackedMessagesPerConsumer", topic: "maxUnackedMessagesOnConsumer" },
    ...aCount("The most there can be"),
  },
  {
    title: "Unacked per subscription",
    help: UNACKED_HELP,
    routes: { namespace: "maxUnackedMessagesPerSubscription", topic: "maxUnackedMessagesOnSubscription" },
    ...aCount("The most there can be"),
  },
  {
    title: "Message size",
    help: "Of a payload, or of a batch as it is sent.",
    routes: onBoth("maxMessageSize"),
    ...aSize("At most", "The broker’s limit"),
  },
];

const CREATES_TOPICS = aSwitch("Creation by first use", "allowAutoTopicCreation");
const HOLDS_DELAYED = aSwitch("Delays", "active");

/** @type {Policy[]} */
export const ABILITIES = [
  {
    title: "Creating topics",
    help: "Whether a client’s first use creates a topic.",
    routes: { namespace: "autoTopicCreation" },
    describe: (value) =>
      CREATES_TOPICS.describe(value) +
      (value.defaultNumPartitions > 0 ? `, with ${plural(value.defaultNumPartitions, "partition")}` : ""),
    edit(value) {
      const [isOn] = CREATES_TOPICS.edit(value).fields;
      const hints = { placeholder: "None", max: PARTITIONS_MAX };
      const partitions = numberField("Partitions", limitOrNull(value?.defaultNumPartitions), hints);
      const allows = () => isOn.read() === "on";
      const shape = () =>
        allows() && partitions.read()
          ? { topicType: "partitioned", defaultNumPartitions: partitions.read() }
          : { topicType: "non-partitioned" };
      return {
        fields: [isOn, when(allows, partitions)],
        read: () => ({ allowAutoTopicCreation: allows(), ...shape() }),
      };
    },
  },
  {
    title: "Creating subscriptions",
    help: "Whether a consumer’s first use creates a durable subscription.",
    routes: onBoth("autoSubscriptionCreation"),
    ...aSwitch("Creation by first use", "allowAutoSubscriptionCreation"),
  },
  {
    title: "Subscription types",
    help: "Those that consumers may use. A reader is Exclusive.",
    routes: onBoth("subscriptionTypesEnabled"),
    pick: (types) => (types.length > 0 ? types : null),
    describe: (types) => types.join(", "),
    edit(value) {
      const field = checksField(
        "Allowed types",
        TYPES.map((type) => [type]),
        value ?? TYPES,
      );
      const read = () => {
        if (field.read().length === 0) throw new Error("choose at least one type");
        return field.read();
      };
      return { fields: [field], read };
    },
  },
  {
    title: "Delayed delivery",
    help: "Where it is off, new messages are due at once.",
    routes: onBoth("delayedDelivery"),
    describe: (value) =>
      HOLDS_DELAYED.describe(value) +
      (value.active && value.maxDeliveryDelayInMillis > 0
        ? `, up to ${duration(value.maxDeliveryDelayInMillis / 1000)}`
        : ""),
    edit(value) {
      const [isOn] = HOLDS_DELAYED.edit(value).fields;
      const seconds = limitOrNull(value?.maxDeliveryDelayInMillis / 1000);
      const longest = quantityField("Longest delay", seconds, TIME_UNITS, { placeholder: NO_LIMIT, unit: "hours" });
      const isActive = () => isOn.read() === "on";
      const read = () => ({ ...value, active: isActive(), maxDeliveryDelayInMillis: (longest.read() ?? 0) * 1000 });
      return { fields: [isOn, when(isActive, longest)], read };
    },
  },
];
