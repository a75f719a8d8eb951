// A subscription's filter, back-off and dead letters, which it keeps as properties.

import { call } from "../../core/api.js";
import { div, h, render } from "../../core/dom.js";
import { duration, plural } from "../../core/format.js";
import { Topic } from "../../core/names.js";
import { ask } from "../../ui/dialog.js";
import { numberField, textField } from "../../ui/fields.js";
import { button, card, facts, muted, name } from "../../ui/parts.js";

/** @import { Content } from "../../core/dom.js" */
/** @import { SubscriptionSubject } from "./index.js" */

const FILTER = "geminga.filter";
const BACKOFF = "geminga.redeliveryBackoffMillis";
const RETRIES = "geminga.maxRedeliverCount";
const DEAD_LETTER_TOPIC = "geminga.deadLetterTopic";

/** @param {SubscriptionSubject} subject */
export const makesDeadLetters = ({ stats }) => RETRIES in stats.subscriptionProperties;

/** @param {SubscriptionSubject} subject */
export function deadLetterTopicOf({ topic, title, stats }) {
  const chosen = stats.subscriptionProperties[DEAD_LETTER_TOPIC];
  return chosen
    ? Topic.parse(chosen)
    : new Topic("persistent", topic.namespace, `${(topic.whole ?? topic).local}-${title}-DLQ`);
}

/** @param {SubscriptionSubject} subject */
export function editRetries({ page, topic, title, stats }) {
  const path = `${topic.subscription(title).admin}/properties`;
  const rules = stats.subscriptionProperties;
  const number = (/** @type {string} */ rule) => (rule in rules ? Number(rules[rule]) : null);
  const fields = {
    [RETRIES]: numberField("Redeliveries", number(RETRIES), {
      placeholder: "No limit",
      help: "A message that fails once more than this becomes a dead letter.",
    }),
    [BACKOFF]: numberField("First rest, in milliseconds", number(BACKOFF), {
      placeholder: "None",
      help: "How long a message rests after its first failure. Later rests are longer.",
    }),
    [DEAD_LETTER_TOPIC]: textField("Dead-letter topic", {
      value: rules[DEAD_LETTER_TOPIC],
      placeholder: "The default",
    }),
  };
  return ask({
    title: "Edit the retries",
    fields: Object.values(fields),
    verb: "Save",
    page,
    async run() {
      const json = await page.get(path);
      for (const [rule, field] of Object.entries(fields)) json[rule] = String(field.read() ?? "") || undefined;
      await call("PUT", path, { json });
      return "Saved the retries.";
    },
  });
}

/** @param {SubscriptionSubject} subject */
function rulesOf(subject) {
  const { [FILTER]: filter, [BACKOFF]: backoff, [RETRIES]: retries, ...rest } = subject.stats.subscriptionProperties;
  const deadLetters = retries && [
    `After ${plural(Number(retries) + 1, "failure")}, to `,
    name(deadLetterTopicOf(subject).local),
  ];
  /** @type {[Content, Content][]} */
  const others = Object.entries(rest)
    .filter(([key]) => key !== DEAD_LETTER_TOPIC)
    .map(([key, value]) => [name(key), name(value)]);
  return facts([
    ["Filter", filter ? h("code", {}, filter) : muted("None")],
    ["Back-off", backoff ? `From ${duration(Number(backoff) / 1000)}` : muted("None")],
    ["Dead letters", deadLetters || muted("None: a failing message comes again without end")],
    ...others,
  ]);
}

/** @param {SubscriptionSubject} subject */
export function rulesCard(subject) {
  const body = div("card-body");
  subject.follow(() => render(body, rulesOf(subject)));
  const actions = subject.topic.isPersistent && button("Edit retries", () => editRetries(subject));
  return card({ title: "Rules", help: "They hold for every consumer of the subscription.", actions }, body);
}
