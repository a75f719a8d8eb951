// Reads single entries through the admin API, which consumes nothing.

import { hasStatus, ifFound, request, withQuery } from "../core/api.js";
import { count, reasonOf } from "../core/format.js";
import { ENCRYPTED, membersOf } from "./wire.js";

/** @import { Topic } from "../core/names.js" */
/** @import { Message } from "./wire.js" */

const MEMBERS_SHOWN = 50;
const RECENT_MESSAGES = 20;
const PARTITIONS_ASKED = 8;

/** The broker escapes only control characters and what is not ASCII, so any other % is the text's own. */
const ESCAPED = /(?:%[0189A-F][0-9A-F]|%7F)+/g;

/** @param {Response} response @param {string} name */
function header(response, name) {
  const unescape = (/** @type {string} */ run) =>
    new TextDecoder().decode(Uint8Array.from(run.slice(1).split("%"), (hex) => parseInt(hex, 16)));
  return response.headers.get(`x-pulsar-${name}`)?.replace(ESCAPED, unescape);
}

/** @param {Response} response @param {number} partition @returns {Promise<Message[]>} */
async function messagesOf(response, partition) {
  const text = (/** @type {string} */ name) => header(response, name);
  /** @type {Message} */
  const entry = {
    id: `${text("message-id")}${partition < 0 ? "" : `:${partition}`}`,
    payload: new Uint8Array(await response.arrayBuffer()),
    properties: JSON.parse(response.headers.get("x-pulsar-property") ?? "{}"),
    publishTime: Date.parse(text("publish-time") ?? "") || undefined,
    eventTime: Date.parse(text("event-time") ?? "") || undefined,
    key: text("partition-key"),
    producerName: text("producer-name"),
  };
  const [chunks, members] = [Number(text("num-chunks-from-msg")), Number(text("num-batch-message"))];
  if (text("is-encrypted") === "true") return [{ ...entry, note: ENCRYPTED }];
  if (chunks > 1) return [{ ...entry, note: `Chunk ${Number(text("chunk-id")) + 1} of ${chunks} of one message.` }];
  if (!members) return [entry];
  try {
    const note =
      members > MEMBERS_SHOWN && `Its batch has ${count(members)} messages; the first ${MEMBERS_SHOWN} are shown.`;
    return membersOf({ ...entry, note: note || undefined }, Math.min(members, MEMBERS_SHOWN), partition);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return [{ ...entry, note: `This is a whole batch, which could not be split. ${reasonOf(error)}` }];
  }
}

/**
 * The messages of one entry of a backlog, or null past its end. Asking would create a subscription that is missing.
 * @param {Topic} topic A plain topic or a partition.
 * @param {string} subscription
 * @param {number} position From 1.
 * @param {AbortSignal} signal
 */
export async function peek(topic, subscription, position, signal) {
  const path = `${topic.subscription(subscription).admin}/position/${position}`;
  const response = await ifFound(request("GET", path, { signal }));
  return response && messagesOf(response, topic.index);
}

/**
 * When its last few messages began, or 0 if it holds no more than those.
 * @param {Topic} topic
 * @param {AbortSignal} signal
 */
async function recentTimeOf(topic, signal) {
  const examine = async (/** @type {number} */ messagePosition) => {
    const response = await request("GET", withQuery(`${topic.admin}/examinemessage`, { messagePosition }), { signal });
    await response.body?.cancel();
    return response;
  };
  try {
    const members = Number(header(await examine(1), "num-batch-message")) || 1;
    return Date.parse(header(await examine(Math.ceil(RECENT_MESSAGES / members)), "publish-time") ?? "") || 0;
  } catch (error) {
    if (hasStatus(error, 412)) return 0;
    throw error;
  }
}

/**
 * Where a tail should start to show the last few messages. The busiest partition decides, so that they are few.
 * @param {Topic} topic
 * @param {number} partitions
 * @param {AbortSignal} signal
 */
export async function recentStart(topic, partitions, signal) {
  const asked = Array.from({ length: Math.min(partitions, PARTITIONS_ASKED) }, (_, index) => topic.partition(index));
  const times = await Promise.all((partitions ? asked : [topic]).map((part) => recentTimeOf(part, signal)));
  return String(Math.max(...times) || "earliest");
}
