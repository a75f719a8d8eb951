// "Go to": finds a page, a tenant or a topic as its name is typed.

import { get, withQuery } from "../core/api.js";
import { div, h, render, span, uniqueId } from "../core/dom.js";
import { reasonOf } from "../core/format.js";
import { Namespace, Tenant, Topic } from "../core/names.js";
import { goTo, sleep } from "../core/page.js";
import { ROUTES } from "../routes.js";
import { showModal } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { name } from "../ui/parts.js";

/** @import { Session } from "../core/session.js" */
/** @import { TopicPage } from "../core/types.js" */
/** @import { IconName } from "../ui/icons.js" */

/** @typedef {{symbol: IconName, text: string, place: string, link: string}} Result */

const RESULTS_MAX = 10;
const TENANTS_SEARCHED = 10;
const TYPING_MS = 120;

/** @param {Topic} topic @returns {Result} */
const topicResult = ({ local, namespace, link }) => ({ symbol: "topic", text: local, place: namespace.name, link });

/** Those that need no request. @param {Session} session @param {string} text @returns {Result[]} */
function resultsAtHand(session, text) {
  const parts = text.replace(/^(non-)?persistent:\/\//, "").split("/");
  if (parts.length > 1 && !parts.some((part) => ["", ".", ".."].includes(part))) {
    if (parts.length === 3) return [topicResult(Topic.parse(text))];
    const { link } = new Namespace(parts[0], parts[1]);
    return parts.length === 2 ? [{ symbol: "namespace", text, place: "Namespace", link }] : [];
  }
  /** @type {Result[]} */
  const results = ROUTES.flatMap(({ menu, path }) =>
    menu?.isOffered(session) ? [{ symbol: menu.icon, text: menu.title, place: "Page", link: `#${path}` }] : [],
  );
  for (const it of session.tenants)
    results.push({ symbol: "tenant", text: it, place: "Tenant", link: new Tenant(it).link });
  return results.filter((result) => result.text.toLowerCase().includes(text.toLowerCase()));
}

/** @param {Session} session @param {string} search @param {AbortSignal} signal */
async function topicsFound(session, search, signal) {
  const paths = session.tenants.slice(0, TENANTS_SEARCHED).map((tenant) => `${new Tenant(tenant).api}/topics`);
  /** @type {TopicPage[]} */
  const pages = await Promise.all(paths.map((path) => get(withQuery(path, { search, limit: RESULTS_MAX }), signal)));
  return pages.flatMap((page) => page.topics.map((topic) => topicResult(Topic.parse(topic.name))));
}

/** @param {Session} session */
function adviceFor({ tenants }) {
  const scope =
    tenants.length > TENANTS_SEARCHED ? `Topics are searched in the first ${TENANTS_SEARCHED} tenants. ` : "";
  return `${scope}A full name such as acme/shop/orders opens that topic.`;
}

/** @param {Session} session */
export function openFinder(session) {
  const id = uniqueId();
  const label = "Go to a page, tenant or topic";
  const combobox = { role: "combobox", "aria-controls": id, "aria-expanded": "true", autocomplete: "off" };
  const input = h("input", { ...combobox, "aria-label": label, placeholder: label, spellcheck: "false" });
  const list = h("div", { id, role: "listbox", "aria-label": "Results" });
  const note = h("p", { class: "help", role: "status" });
  const dialog = h("dialog", { class: "finder", "aria-label": "Go to", closedby: "any" });
  /** @type {Result[]} */
  let results = [];
  let chosen = 0;
  let search = new AbortController();

  /** @param {Result} result */
  function choose({ link }) {
    dialog.close();
    goTo(link);
  }

  function draw() {
    const options = results.map((result, index) => {
      const state = { id: `${id}-${index}`, "aria-selected": `${index === chosen}`, onclick: () => choose(result) };
      return h(
        "div",
        { role: "option", ...state },
        icon(result.symbol),
        name(result.text),
        span("muted", result.place),
      );
    });
    render(list, options);
    input.setAttribute("aria-activedescendant", results.length > 0 ? `${id}-${chosen}` : "");
    list.children[chosen]?.scrollIntoView({ block: "nearest" });
  }

  async function find() {
    search.abort();
    const { signal } = (search = new AbortController());
    const text = input.value.trim();
    [results, chosen] = [resultsAtHand(session, text).slice(0, RESULTS_MAX), 0];
    render(note, adviceFor(session));
    draw();
    if (!text || text.includes("/")) return;
    await sleep(TYPING_MS, signal);
    try {
      results = [...results, ...(await topicsFound(session, text, signal))].slice(0, RESULTS_MAX);
      if (results.length === 0) render(note, "Nothing has that name. ", adviceFor(session));
      draw();
    } catch (error) {
      if (!signal.aborted) render(note, reasonOf(error));
    }
  }

  input.oninput = find;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (results.length === 0 || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (!step) return choose(results[chosen]);
    chosen = (chosen + step + results.length) % results.length;
    draw();
  };
  dialog.addEventListener("close", () => search.abort());
  dialog.append(div("", div("search", icon("search"), input), list, note));
  showModal(dialog);
  void find();
}
