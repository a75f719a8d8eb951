// The topics of a tenant or of one namespace. The broker searches and pages them, since there may be very many.

import { call, withQuery } from "../core/api.js";
import { div, render, slot } from "../core/dom.js";
import { bytes, plural, rate } from "../core/format.js";
import { Namespace, PARTITIONS_MAX, Topic } from "../core/names.js";
import { goTo } from "../core/page.js";
import { ask } from "../ui/dialog.js";
import { checkField, numberField, selectField, textField } from "../ui/fields.js";
import { RowFigures } from "../ui/figures.js";
import { badge, button, card, command, emptyState, link, muted, name, shellWord } from "../ui/parts.js";
import { PAGE_SIZE, noMatches, pager, searchBox, table } from "../ui/table.js";
import { attempt } from "../ui/toast.js";
import { backlogOf, durableOf, loadStats } from "./topic/stats.js";

/** @import { Tenant } from "../core/names.js" */
/** @import { Page } from "../core/page.js" */
/** @import { TopicPage, TopicStats } from "../core/types.js" */

/** @typedef {{topic: Topic, partitions: number}} Row */

const POLL_MS = 5000;
const TYPING_MS = 150;
/** Asking for figures loads each partition, which a mere list should not do for hundreds. */
const PARTITIONS_ASKED_MAX = 32;

/** @param {Page} page @param {Tenant} tenant @param {Namespace} [namespace] */
async function createTopic(page, tenant, namespace) {
  /** @type {string[]} */
  const names = namespace ? [namespace.name] : await page.get(tenant.namespaces);
  if (names.length === 0) throw new Error("a topic needs a namespace; create one first");
  const place = selectField(
    "Namespace",
    names.map((each) => [each, each]),
  );
  const local = textField("Name", { required: true });
  const help = "Partitions spread a busy topic over several owners. Order then holds for each key.";
  const partitions = numberField("Partitions", null, { placeholder: "None", max: PARTITIONS_MAX, help });
  const stores = checkField("Store its messages", true, "Otherwise they reach only the consumers that are connected.");
  void ask({
    title: "New topic",
    fields: [local, !namespace && place, partitions, stores],
    verb: "Create",
    async run() {
      const topic = new Topic(
        stores.read() ? "persistent" : "non-persistent",
        Namespace.parse(place.read()),
        local.read(),
      );
      const json = partitions.read();
      await (json ? call("PUT", `${topic.admin}/partitions`, { json }) : call("PUT", topic.admin));
      goTo(topic.link);
      return `Created the topic ${topic.local}.`;
    },
  });
}

/** @param {Row} row */
export const kindBadges = ({ topic, partitions }) => [
  partitions > 0 && badge(plural(partitions, "partition")),
  !topic.isPersistent && badge("Non-persistent"),
];

/** @param {Namespace} [namespace] */
function noTopics(namespace) {
  const advice = "A topic is created when a client first uses it. You can also create one here.";
  const example = namespace && command(`geminga produce ${shellWord(`${namespace.name}/orders`)} -m hello`);
  return emptyState("topic", "No topics yet", advice, example);
}

/**
 * The broker pages forwards only. The way back is kept in the browser's history, which a shared link does not have.
 * @param {Page} page
 * @param {TopicPage} found
 * @param {(after: string | null, earlier: string[] | null) => void} turn
 */
function topicPager(page, { topics, total, next }, turn) {
  const after = page.query.get("after") ?? "";
  /** @type {string[] | null} */
  const earlier = after ? (history.state?.earlier ?? null) : [];
  const back = () => turn(earlier?.at(-1) ?? null, earlier?.slice(0, -1) ?? null);
  return pager(
    { offset: earlier && earlier.length * PAGE_SIZE, shown: topics.length, total },
    {
      back: after ? back : null,
      on: next ? () => turn(next, earlier && [...earlier, after]) : null,
      backText: earlier ? "Previous" : "First",
    },
  );
}

/** @param {Page} page @param {Tenant} tenant @param {Namespace} [namespace] */
export async function topicsCard(page, tenant, namespace) {
  const [body, total] = [slot(), slot()];
  /** @type {TopicPage} */
  let found;
  /** @type {RowFigures<Row, TopicStats | null>} */
  const figures = new RowFigures(page, {
    key: (row) => row.topic.name,
    load: async (row) => (row.partitions > PARTITIONS_ASKED_MAX ? null : loadStats(page, row, { isBrief: true })),
    onChange: draw,
  });
  /** @param {string} title @param {(stats: TopicStats) => number} pick @param {(value: number) => string} [format] */
  const column = (title, pick, format) => figures.column(title, (stats) => (stats ? pick(stats) : undefined), format);
  /** @param {Row} row */
  const title = (row) => div("with-badges", link(row.topic.link, name(row.topic.local)), kindBadges(row));
  /** @param {Row} row */
  const home = ({ topic }) => link(topic.namespace.link, name(topic.namespace.local));

  function draw() {
    const search = page.query.get("search");
    const rows = found.topics.map((it) => ({ topic: Topic.parse(it.name), partitions: it.partitions }));
    figures.follow(rows);
    render(
      total,
      found.total > 0 && muted(search ? `${plural(found.total, "topic")} found` : plural(found.total, "topic")),
    );
    box.hidden = found.total === 0 && !search && document.activeElement?.parentElement !== box;
    if (found.total === 0) return render(body, search ? noMatches("topics", search) : noTopics(namespace));
    const list = table(
      [
        { title: "Topic", kind: "wide", cell: title },
        !namespace && { title: "Namespace", cell: home },
        column("In", (stats) => stats.msgRateIn, rate),
        column("Out", (stats) => stats.msgRateOut, rate),
        column("Backlog", backlogOf),
        column("Subscriptions", (stats) => durableOf(stats).length),
        column("Stored", (stats) => stats.storageSize, bytes),
      ],
      rows,
      (row) => row.topic.name,
    );
    render(body, list, topicPager(page, found, turn));
  }

  /** @param {string | null} after @param {string[] | null} earlier */
  function turn(after, earlier) {
    // A second press before the answer would count the same page twice.
    if (after && after === page.query.get("after")) return;
    page.setQuery({ after }, { earlier });
    void update();
  }

  let typing = 0;
  const box = searchBox("Search topics", page.query.get("search") ?? "", (search) => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      page.setQuery({ search, after: null });
      void update();
    }, TYPING_MS);
  });
  const load = () => {
    const [search, after] = [page.query.get("search"), page.query.get("after")];
    return page.get(
      withQuery(`${tenant.api}/topics`, { namespace: namespace?.local, search, after, limit: PAGE_SIZE }),
    );
  };
  const update = await page.live(
    load,
    (fresh) => {
      found = fresh;
      draw();
    },
    POLL_MS,
  );

  const create = () => attempt(() => createTopic(page, tenant, namespace));
  const actions = [box, button("New topic", create, { kind: "primary", icon: "plus" })];
  return card({ title: "Topics", help: total, actions }, body);
}
