// One subscription.

import { ApiError } from "../../core/api.js";
import { render, slot } from "../../core/dom.js";
import { menuButton } from "../../ui/menu.js";
import { badge, button } from "../../ui/parts.js";
import { tabbedView } from "../../ui/view.js";
import { trailOf } from "../topic/index.js";
import { countPartitions, loadStats, subscriptionIn } from "../topic/stats.js";
import { stateBadges } from "../topic/subscriptions.js";
import { deleteSubscription, reset, skip } from "./actions.js";
import { backlogCard } from "./backlog.js";
import { deadLettersTab } from "./letters.js";
import { overviewTab } from "./overview.js";

/** @import { Topic } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { SubscriptionStats } from "../../core/types.js" */
/** @import { Tab } from "../../ui/view.js" */

/**
 * @typedef {object} SubscriptionSubject
 * @property {Page} page
 * @property {Topic} topic
 * @property {number} partitions
 * @property {string} title Its name.
 * @property {SubscriptionStats} stats The latest.
 * @property {(listener: (stats: SubscriptionStats) => void) => void} follow Calls back now, and at each reading.
 */

/** @param {SubscriptionSubject} subject */
const keepsMessages = ({ topic, stats }) => topic.isPersistent && stats.isDurable;

/** @type {Tab<SubscriptionSubject>[]} */
const TABS = [
  { title: "Overview", path: "", content: overviewTab },
  { title: "Backlog", path: "backlog", content: backlogTab, isOffered: keepsMessages },
  { title: "Dead letters", path: "dead-letters", content: deadLettersTab, isOffered: keepsMessages },
];

/** @param {SubscriptionSubject} subject */
function backlogTab(subject) {
  return backlogCard(subject, {
    title: "Waiting messages",
    help: "Oldest first, and a batch counts as one. Peeking acknowledges nothing.",
    none: ["Nothing is waiting", "Its consumers have acknowledged every message."],
  });
}

/** @param {Page} page @param {Topic} topic @param {string} title @returns {Promise<SubscriptionSubject>} */
async function openSubscription(page, topic, title) {
  const partitions = await countPartitions(page, topic);
  const load = async () => {
    const stats = subscriptionIn(await loadStats(page, { topic, partitions }), title);
    if (!stats) throw new ApiError(404, `the topic ${topic.local} has no subscription “${title}”`);
    return stats;
  };
  /** @type {((stats: SubscriptionStats) => void)[]} */
  const listeners = [];
  /** @type {SubscriptionStats} */
  let latest;
  await page.live(load, (stats) => {
    latest = stats;
    listeners.forEach((listener) => listener(stats));
  });
  return {
    page,
    topic,
    partitions,
    title,
    get stats() {
      return latest;
    },
    follow(listener) {
      listeners.push(listener);
      listener(latest);
    },
  };
}

/** @param {Page} page @param {Topic} topic @param {string} title @param {string} tab */
export async function subscriptionPage(page, topic, title, tab) {
  const subject = await openSubscription(page, topic, title);
  const badges = slot();
  subject.follow((stats) => render(badges, stats.type && badge(stats.type, "info"), stateBadges(stats)));
  const remove = { text: "Delete subscription…", run: () => deleteSubscription(subject), isDangerous: true };
  const actions = keepsMessages(subject) && [
    button("Skip…", () => skip(subject)),
    button("Reset…", () => reset(subject)),
    menuButton("More actions", () => [remove]),
  ];
  const trail = trailOf(page, topic);
  trail.push([topic.local, topic.link]);
  const heading = { title, kind: "Subscription", link: topic.subscription(title).link, trail, badges, actions };
  return tabbedView(heading, TABS, subject, tab);
}
