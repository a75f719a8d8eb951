// Peeks at what waits in a subscription, a page at a time.

import { ifFound } from "../../core/api.js";
import { div, h, render, slot } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { ON_CHANGE } from "../../core/page.js";
import { peek } from "../../messages/peek.js";
import { messageRow } from "../../messages/row.js";
import { selectField } from "../../ui/fields.js";
import { button, card, emptyState } from "../../ui/parts.js";
import { pager } from "../../ui/table.js";
import { countPartitions, loadStats, subscriptionIn } from "../topic/stats.js";

/** @import { Content } from "../../core/dom.js" */
/** @import { Topic } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { TopicStats } from "../../core/types.js" */

/** @typedef {{page: Page, topic: Topic, title: string}} Source */

/**
 * One order of messages: a subscription has one in each partition, and a broadcast one for each name.
 * @typedef {{label: string, topic: Topic, subscription: string, backlog: number}} Queue
 */

const ENTRIES_SHOWN = 10;

/** @param {Topic} topic @param {TopicStats | undefined} stats @param {string} title @param {string} label */
function queuesIn(topic, stats, title, label) {
  const found = stats && subscriptionIn(stats, title);
  const names = Object.entries(found?.broadcastConsumers ?? {});
  if (names.length === 0) return found ? [{ label, topic, subscription: title, backlog: found.msgBacklog }] : [];
  return names.map(([each, { msgBacklog: backlog }]) => ({
    label: label ? `${label}, ${each}` : each,
    topic,
    subscription: `${title}/${each}`,
    backlog,
  }));
}

/**
 * Those with anything in them. A topic that does not exist has none.
 * @param {Source} source
 * @returns {Promise<Queue[]>}
 */
async function loadQueues({ page, topic, title }) {
  const partitions = await ifFound(countPartitions(page, topic));
  if (partitions === null) return [];
  const stats = await loadStats(page, { topic, partitions });
  const parts = Array.from({ length: partitions }, (_, index) => topic.partition(index));
  const queues =
    partitions === 0
      ? queuesIn(topic, stats, title, "")
      : parts.flatMap((part) => queuesIn(part, stats.partitions?.[part.name], title, `Partition ${part.index}`));
  return queues.filter((queue) => queue.backlog > 0);
}

/** The page that the address asks for, or the nearest that there is. @param {Source} source */
async function loadPage(source) {
  const { query, signal } = source.page;
  const queues = await loadQueues(source);
  if (queues.length === 0) return null;
  const queue = queues.find((it) => it.label === query.get("in")) ?? queues[0];
  const last = Math.ceil(queue.backlog / ENTRIES_SHOWN);
  const number = Math.min(Math.max(Math.floor(Number(query.get("page"))) || 1, 1), last);
  const offset = (number - 1) * ENTRIES_SHOWN;
  const shown = Math.min(ENTRIES_SHOWN, queue.backlog - offset);
  const asked = Array.from({ length: shown }, (_, at) =>
    peek(queue.topic, queue.subscription, offset + at + 1, signal),
  );
  const messages = (await Promise.all(asked)).flatMap((entry) => entry ?? []);
  return { queues, queue, number, last, offset, shown, messages };
}

/**
 * @param {Source} source
 * @param {{title: string, help: Content, none: [string, Content], actions?: (waiting: number) => Content}} words
 */
export async function backlogCard(source, { title, help, none, actions }) {
  const { page } = source;
  const [choice, rows, foot, extra] = [slot(), div("messages"), slot(), slot()];
  const change = (/** @type {Record<string, string | number | null>} */ changes) => {
    page.setQuery(changes);
    void update();
  };

  /** @param {Queue[]} queues @param {Queue} queue */
  function showChoice(queues, queue) {
    const hadFocus = choice.contains(document.activeElement);
    const field = selectField(
      "In",
      queues.map((it) => [it.label, `${it.label} (${count(it.backlog)})`]),
      {
        value: queue.label,
      },
    );
    field.element.onchange = () => change({ in: field.read(), page: null });
    choice.replaceChildren(queue.label ? h("div", { class: "toolbar" }, field.element) : "");
    if (hadFocus) choice.querySelector("select")?.focus();
  }

  const update = await page.live(
    () => loadPage(source),
    (found) => {
      rows.replaceChildren(...(found?.messages.map(messageRow) ?? []));
      render(extra, actions?.(found?.queues.reduce((total, queue) => total + queue.backlog, 0) ?? 0));
      if (!found) {
        choice.replaceChildren();
        return render(foot, emptyState("check", ...none));
      }
      const { queues, queue, number, last, offset, shown } = found;
      const turnTo = (/** @type {number} */ other) =>
        other < 1 || other > last ? null : () => change({ page: other > 1 ? other : null });
      showChoice(queues, queue);
      render(
        foot,
        pager({ offset, shown, total: queue.backlog }, { back: turnTo(number - 1), on: turnTo(number + 1) }),
      );
    },
    ON_CHANGE,
  );
  return card({ title, help, actions: [button("Refresh", update), extra] }, choice, rows, foot);
}
