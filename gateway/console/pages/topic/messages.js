// Tails a topic, or reads it from the past. It is a reader, so it takes nothing from any subscription.

import { div, h, render, slot } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { MessageList, ROWS_MAX } from "../../messages/list.js";
import { STEP, Tail } from "../../messages/tail.js";
import { followConditions, selectField, textField, timeField, when } from "../../ui/fields.js";
import { badge, button, card, emptyState, muted, notice } from "../../ui/parts.js";
import { publish } from "./publish.js";

/** @import { TailState } from "../../messages/tail.js" */
/** @import { Tone } from "../../ui/parts.js" */
/** @import { TopicSubject } from "./index.js" */

const HOUR_MS = 3_600_000;

/** @type {Record<TailState, [text: string, tone: Tone]>} */
const STATES = {
  connecting: ["Connecting", "plain"],
  live: ["Live", "good"],
  paused: ["Paused", "plain"],
  stepped: ["Paused", "plain"],
  flooded: ["Paused", "warning"],
  retrying: ["Reconnecting", "warning"],
  failed: ["Stopped", "bad"],
};

/** @type {[string, string][]} */
const STARTS = [
  ["recent", "The last few messages"],
  ["latest", "Only new messages"],
  ["earliest", "The earliest message"],
  ["time", "A time"],
];

/** @param {TailState} state @param {string} [reason] */
function noticeOf(state, reason) {
  if (state === "failed") return notice("bad", "The messages cannot be read.", reason);
  if (state === "retrying") return notice("warning", reason, "It will go on where it left off.");
  const advice = "Add a filter to see fewer, or resume to skip to the newest.";
  return state === "flooded" && notice("warning", "Messages come faster than a page can show them.", advice);
}

/** Where to start and what to pick, as the address has them. @param {TopicSubject} subject */
function choiceOf({ page, topic }) {
  const given = page.query.get("from") ?? "";
  const from = /^(latest|earliest|\d{1,14})$/.test(given) ? given : "recent";
  return { from: topic.isPersistent ? from : "latest", filter: page.query.get("filter") ?? "" };
}

/** @param {TopicSubject} subject @param {() => void} onChoice */
function choiceForm(subject, onChoice) {
  const { from, filter } = choiceOf(subject);
  const start = selectField("Start at", STARTS, { value: /^\d/.test(from) ? "time" : from });
  const time = when(() => start.read() === "time", timeField("Time", Number(from) || Date.now() - HOUR_MS));
  const selector = textField("Filter", { value: filter, placeholder: "key = 'user-7' AND amount > 100" });
  const fields = subject.topic.isPersistent ? [start, time, selector] : [selector];
  const form = h(
    "form",
    { class: "toolbar" },
    fields.map((it) => it.element),
    h("button", { class: "button" }, "Apply"),
  );
  selector.element.classList.add("grows");
  followConditions(form, fields);
  start.element.onchange = () => form.requestSubmit();
  form.onsubmit = (event) => {
    event.preventDefault();
    const chosen = start.read() === "time" ? time.read() : start.read();
    subject.page.setQuery({ from: chosen !== "recent" && chosen, filter: selector.read() });
    onChoice();
  };
  return form;
}

/** @param {TopicSubject} subject */
export async function messagesTab(subject) {
  const { page, topic, partitions } = subject;
  const [controls, trouble, foot] = [slot(), div("card-notice"), slot()];
  const list = new MessageList(draw);
  /** @type {Tail} */
  let tail;
  /** @type {TailState} */
  let state = "connecting";

  function waiting() {
    const { from, filter } = choiceOf(subject);
    const advice = filter ? "None has matched the filter so far." : "New ones appear here as they are published.";
    const title = from === "latest" || filter ? "Waiting for messages" : "No messages yet";
    return emptyState(
      "message",
      title,
      advice,
      button("Publish one", () => publish(subject), { icon: "send" }),
    );
  }

  function draw() {
    const isRunning = ["connecting", "live", "retrying"].includes(state);
    render(
      controls,
      h("span", { role: "status" }, badge(...STATES[state])),
      isRunning
        ? button("Pause", () => tail.pause(), { icon: "pause" })
        : button("Resume", () => tail.resume(), { icon: "play" }),
      button("Clear", () => list.clear(), { disabled: list.length === 0 }),
    );
    const order = list.isNewestFirst ? "newest first" : "oldest first";
    const held = list.length < ROWS_MAX ? plural(list.length, "message") : `The last ${ROWS_MAX} that were read`;
    const more = state === "stepped" && button(`Read ${STEP} more`, () => tail.resume());
    render(foot, list.length > 0 ? div("pager", muted(`${held}, ${order}`), more) : state !== "failed" && waiting());
  }

  function start() {
    tail?.pause();
    tail = new Tail({
      topic,
      partitions,
      ...choiceOf(subject),
      onMessage: (data) => list.add(data),
      onState(next, reason) {
        state = next;
        render(trouble, noticeOf(next, reason));
        draw();
      },
    });
    list.isNewestFirst = !tail.isFromPast;
    list.clear();
    void tail.resume();
  }

  // Otherwise newer messages would push away the one that is being read.
  const holdStill = (/** @type {Event} */ { target }) => {
    if (target instanceof HTMLDetailsElement && target.open && state === "live" && !tail.isFromPast) tail.pause();
  };
  list.element.addEventListener("toggle", holdStill, { capture: true });
  start();
  page.onLeave(() => tail.pause());
  const help = "Reading here takes nothing from any subscription.";
  return card({ title: "Messages", help, actions: controls }, choiceForm(subject, start), trouble, list.element, foot);
}
