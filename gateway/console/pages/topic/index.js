// One topic, or one partition.

import { render, slot } from "../../core/dom.js";
import { ON_CHANGE } from "../../core/page.js";
import { policyCards } from "../../policies/cards.js";
import { menuButton } from "../../ui/menu.js";
import { button } from "../../ui/parts.js";
import { tabbedView } from "../../ui/view.js";
import { grantsCard } from "../grants.js";
import { kindBadges } from "../topics.js";
import { topicActions } from "./actions.js";
import { messagesTab } from "./messages.js";
import { overviewTab } from "./overview.js";
import { publish } from "./publish.js";
import { countPartitions } from "./stats.js";

/** @import { Topic } from "../../core/names.js" */
/** @import { Page } from "../../core/page.js" */
/** @import { Tab } from "../../ui/view.js" */

/** @typedef {{page: Page, topic: Topic, partitions: number}} TopicSubject */

/** @param {{page: Page, topic: Topic}} subject */
const isAdmin = ({ page, topic }) => page.session.administers(topic.namespace.tenant);

/** @type {Tab<TopicSubject>[]} */
const TABS = [
  { title: "Overview", path: "", content: overviewTab },
  { title: "Messages", path: "messages", content: messagesTab },
  { title: "Policies", path: "policies", content: (it) => policyCards(it.page, "topic", it.topic), isOffered: isAdmin },
  {
    title: "Grants",
    path: "grants",
    content: ({ page, topic }) => grantsCard(page, topic.namespace, topic),
    isOffered: (subject) => isAdmin(subject) && !subject.topic.whole,
  },
];

/** The pages above a topic, with links to those that the caller may see. @param {Page} page @param {Topic} topic */
export function trailOf(page, topic) {
  const { namespace, whole } = topic;
  const mayBrowse = isAdmin({ page, topic });
  /** @type {[string, string | false][]} */
  const trail = [
    [namespace.tenant.name, mayBrowse && namespace.tenant.link],
    [namespace.local, mayBrowse && namespace.link],
  ];
  if (whole) trail.push([whole.local, whole.link]);
  return trail;
}

/** @param {Page} page @param {Topic} topic @param {string} tab */
export async function topicPage(page, topic, tab) {
  const subject = { page, topic, partitions: 0 };
  const badges = slot();
  await page.live(
    () => countPartitions(page, topic),
    (partitions) => {
      subject.partitions = partitions;
      render(badges, kindBadges(subject));
    },
    ON_CHANGE,
  );
  const actions = [
    button("Publish", () => publish(subject), { kind: "primary", icon: "send" }),
    menuButton("More actions", () => topicActions(subject, isAdmin(subject))),
  ];
  const kind = topic.whole ? "Partition" : "Topic";
  const heading = { title: topic.local, kind, link: topic.link, trail: trailOf(page, topic), badges, actions };
  return tabbedView(heading, TABS, subject, tab);
}
