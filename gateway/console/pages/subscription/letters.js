// A subscription's dead letters, and sending them back to it.

import { call } from "../../core/api.js";
import { render, slot } from "../../core/dom.js";
import { count, plural } from "../../core/format.js";
import { ask } from "../../ui/dialog.js";
import { button, name, notice } from "../../ui/parts.js";
import { backlogCard } from "./backlog.js";
import { deadLetterTopicOf, editRetries, makesDeadLetters } from "./rules.js";

/** @import { SubscriptionSubject } from "./index.js" */

/** @param {SubscriptionSubject} subject @param {number} waiting */
const replay = ({ page, topic, title }, waiting) =>
  ask({
    title: `Replay ${plural(waiting, "dead letter")}?`,
    text: [
      "They go to ",
      name(title),
      " alone, with a fresh count of failures. Mend the cause first, or they come back.",
    ],
    verb: "Replay",
    isDangerous: true,
    page,
    async run() {
      const { replayed, left } = await call("POST", `${(topic.whole ?? topic).subscription(title).api}/replay`);
      const others = left > 0 ? ` Left ${count(left)} of other topics or subscriptions.` : "";
      return `Replayed ${plural(replayed, "message")}.${others}`;
    },
  });

/** @param {SubscriptionSubject} subject */
export async function deadLettersTab(subject) {
  const { page, title } = subject;
  const [advice, place] = [slot(), slot()];
  subject.follow(() => {
    const setUp = button("Set a limit…", () => editRetries(subject));
    const unlimited = "Unless its clients have a policy of their own, a failing message comes again without end.";
    render(advice, !makesDeadLetters(subject) && notice("info", "It has no limit on redeliveries.", unlimited, setUp));
    render(place, "Messages that failed too often are kept in ", name(deadLetterTopicOf(subject).local), ".");
  });
  const source = {
    page,
    title,
    get topic() {
      return deadLetterTopicOf(subject);
    },
  };
  const letters = await backlogCard(source, {
    title: "Dead letters",
    help: place,
    none: ["No dead letters", "No message has failed too often."],
    actions: (waiting) => waiting > 0 && button("Replay…", () => replay(subject, waiting), { kind: "primary" }),
  });
  return [advice, letters];
}
