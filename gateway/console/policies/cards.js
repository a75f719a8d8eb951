// Shows, sets and clears the policies of a namespace or of a topic.

import { call, withQuery } from "../core/api.js";
import { div, h, render, slot, span } from "../core/dom.js";
import { ON_CHANGE } from "../core/page.js";
import { ask, confirmRisk } from "../ui/dialog.js";
import { badge, button, card } from "../ui/parts.js";
import { ABILITIES, LIMITS, RATES } from "./clients.js";
import { KEEPING } from "./keeping.js";
import { post } from "./policy.js";
import { STORING } from "./storing.js";

/** @import { Page } from "../core/page.js" */
/** @import { Level, Policy } from "./policy.js" */

/** @typedef {{page: Page, level: Level, policy: Policy, path: string}} Setting */

/** @typedef {{own: unknown, applied: unknown}} Values Each is null if there is none. */

const GROUPS = {
  "Keeping messages": KEEPING,
  Storage: STORING,
  Rates: RATES,
  Limits: LIMITS,
  "What clients may do": ABILITIES,
};

const FALLBACKS = { namespace: "the broker’s default", topic: "its namespace’s policy, or the broker’s default" };

/** Only a topic can be asked what it inherits. @param {Setting} setting @returns {Promise<Values>} */
async function load({ page, level, policy, path }) {
  const read = async (/** @type {boolean} */ applied) => {
    const answer = await page.get(withQuery(policy.readPath?.(path) ?? path, { applied }));
    return answer !== null && policy.pick ? policy.pick(answer) : answer;
  };
  const own = await read(false);
  return { own, applied: own ?? (level === "topic" ? await read(true) : null) };
}

/** @param {Setting} setting @param {Values} values @param {{refresh: () => Promise<void>}} row */
function edit({ level, policy, path }, { applied }, row) {
  const { fields, read } = policy.edit(applied);
  return ask({
    title: policy.title,
    text: policy.help,
    fields,
    verb: "Save",
    page: row,
    async run() {
      const value = read();
      const risk = policy.risk?.(value);
      const question = `Set ${policy.title} to “${policy.describe(value)}”?`;
      if (risk && !(await confirmRisk(question, risk, "Set it"))) return false;
      await (policy.save ?? post)(path, value, level);
      return `Saved the policy “${policy.title}”.`;
    },
  });
}

/** @param {Setting} setting @param {{refresh: () => Promise<void>}} row */
const clear = ({ level, policy, path }, row) =>
  ask({
    title: `Clear the policy “${policy.title}”?`,
    text: [`The ${level} then follows ${FALLBACKS[level]}. `, policy.risk?.(null)],
    verb: "Clear",
    isDangerous: true,
    page: row,
    run: () =>
      call("DELETE", policy.clearPath?.(path, level) ?? path).then(() => `Cleared the policy “${policy.title}”.`),
  });

/** @param {Setting} setting */
async function policyRow(setting) {
  const { page, policy } = setting;
  const { title, help, describe } = policy;
  const [value, actions] = [div("policy-value"), slot()];
  const row = { refresh: () => update() };
  const update = await page.live(
    () => load(setting),
    (values) => {
      const { own, applied } = values;
      const text = applied === null ? "Not set" : describe(applied);
      render(value, own === null ? span("muted", text) : [h("strong", {}, text), badge("Set here", "info")]);
      const change = button("Edit", () => edit(setting, values, row), { label: `Edit ${title}` });
      const remove =
        own !== null && button("Clear", () => clear(setting, row), { kind: "quiet", label: `Clear ${title}` });
      change.dataset.key = "edit";
      render(actions, remove, change);
    },
    ON_CHANGE,
  );
  const about = div("policy-name", title, div("detail", help));
  return h("div", { class: "policy", role: "group", "aria-label": title }, about, value, div("actions", actions));
}

/** @param {Page} page @param {Level} level @param {{admin: string}} place */
export async function policyCards(page, level, { admin }) {
  const cards = await Promise.all(
    Object.entries(GROUPS).map(async ([title, policies]) => {
      const offered = policies.filter((policy) => policy.routes[level]);
      const rows = offered.map((policy) =>
        policyRow({ page, level, policy, path: `${admin}/${policy.routes[level]}` }),
      );
      return card({ title }, await Promise.all(rows));
    }),
  );
  const intro =
    level === "topic"
      ? "What is not set here comes from the namespace, or else from the broker’s default."
      : "These hold for each topic that has none of its own. What is not set follows the broker’s default.";
  return [h("p", { class: "muted" }, intro), ...cards];
}
