// A room is a topic. Each window has a producer, and a reader that starts at the earliest message.
// Nothing here reconnects, resends or looks for repeats: the SDK does that.

import { Client, PayloadError } from "geminga";
import * as view from "./view.js";

/** Lets a message that is typed during an outage wait for its end. */
const SEND_TIMEOUT_MS = 10 * 60_000;
const BROKER = new URL("..", import.meta.resolve("geminga"));

view.onJoin(async (name, room) => {
  /** @type {Map<string, import("geminga").Status["state"]>} */
  const states = new Map();
  const client = new Client({
    url: BROKER,
    maxReconnectDelayMs: 2000,
    onStatus: ({ kind, state }) => view.showStatus([...states.set(kind, state).values()]),
  });
  try {
    const topic = `chat-${room}`;
    const producer = await client.producer(topic, { sendTimeoutMs: SEND_TIMEOUT_MS });
    const reader = await client.reader(topic, { from: "earliest" });
    let count = 0;
    const visit = Math.random().toString(36).slice(2);
    view.enterRoom(room, (text) => {
      const draft = `${visit}-${++count}`;
      view.showUnsent(draft, name, text);
      producer.send({ name, text }, { properties: { draft } }).catch((error) => view.markFailed(draft, error));
    });
    for await (const message of reader) {
      view.removeUnsent(message.properties.draft);
      const line = lineIn(message);
      view.showMessage({ ...line, time: message.publishTime, isOwn: line.name === name });
    }
  } finally {
    await client.close();
  }
});

/**
 * Anyone may publish anything to the topic, and one odd message must not end the chat.
 * @param {import("geminga").Message} message
 * @returns {{ name: string, text: string }}
 */
function lineIn(message) {
  try {
    const { name, text } = Object(message.json());
    if (typeof name === "string" && typeof text === "string") return { name, text };
  } catch (error) {
    if (!(error instanceof PayloadError)) throw error;
  }
  return { name: "Unknown", text: "(not a chat message)" };
}
