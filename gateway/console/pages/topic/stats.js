// Reads a topic's statistics, whether or not it is partitioned.

import { withQuery } from "../../core/api.js";
import { sum } from "../../core/format.js";

/** @import { Topic } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { SubscriptionStats, TopicStats } from "../../core/types.js" */

/** Zero for a plain topic. @param {Page} page @param {Topic} topic @returns {Promise<number>} */
export const countPartitions = async (page, topic) => (await page.get(`${topic.admin}/partitions`)).partitions;

/**
 * @param {Page} page
 * @param {{topic: Topic, partitions: number}} subject
 * @param {{isBrief?: boolean}} [options] Brief ones leave out clients and single partitions.
 * @returns {Promise<TopicStats>}
 */
export function loadStats(page, { topic, partitions }, { isBrief } = {}) {
  const omissions = { excludePublishers: isBrief, excludeConsumers: isBrief };
  if (partitions === 0) return page.get(withQuery(`${topic.admin}/stats`, omissions));
  return page.get(withQuery(`${topic.admin}/partitioned-stats`, { ...omissions, perPartition: isBrief && "false" }));
}

/** The others are readers, which keep no messages. @param {TopicStats} stats */
export const durableOf = (stats) => Object.values(stats.subscriptions).filter((it) => it.isDurable);

/** @param {TopicStats} stats */
export const backlogOf = (stats) => sum(durableOf(stats), (it) => it.msgBacklog);

/** Users choose the names, so one may be "constructor". @param {TopicStats} stats @param {string} name */
export const subscriptionIn = ({ subscriptions }, name) =>
  Object.hasOwn(subscriptions, name) ? subscriptions[name] : undefined;

/** @template T @param {T[]} items @param {(item: T) => string} key */
export function groupsOf(items, key) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) groups.get(key(item))?.push(item) ?? groups.set(key(item), [item]);
  return [...groups.values()];
}

/** A consumer of a partitioned topic is listed once for each partition. @param {SubscriptionStats} subscription */
export function consumersOf({ consumers }) {
  return groupsOf(consumers, (it) => `${it.consumerName} ${it.address}`).map((parts) => ({
    ...parts[0],
    msgRateOut: sum(parts, (it) => it.msgRateOut),
    unackedMessages: sum(parts, (it) => it.unackedMessages),
    availablePermits: sum(parts, (it) => it.availablePermits),
    lastAckedTimestamp: Math.max(...parts.map((it) => it.lastAckedTimestamp)),
    blockedConsumerOnUnackedMsgs: parts.some((it) => it.blockedConsumerOnUnackedMsgs),
  }));
}
