// Reads a topic's server-sent events. It uses fetch, because EventSource would need the token in the URL.

import { ApiError, request, withQuery } from "../core/api.js";
import { ENCRYPTED, fromBase64, readableId } from "./wire.js";

/** @import { Topic } from "../core/names.js" */
/** @import { Message } from "./wire.js" */

/** @typedef {{place: string | undefined, data: string | undefined}} StreamEvent The first has a place alone. */

/** @param {string} data @returns {Message} */
export function messageOf(data) {
  const frame = JSON.parse(data);
  return {
    id: readableId(frame.messageId),
    payload: fromBase64(frame.payload ?? ""),
    properties: frame.properties ?? {},
    publishTime: Date.parse(frame.publishTime) || undefined,
    eventTime: Date.parse(frame.eventTime) || undefined,
    key: frame.key,
    producerName: frame.producerName,
    note: frame.encryptionContext && ENCRYPTED,
    error: frame.errorMsg,
  };
}

/** @param {string} block @returns {StreamEvent} */
function eventOf(block) {
  const lines = block.split("\n");
  const field = (/** @type {string} */ name) => lines.find((it) => it.startsWith(`${name}: `))?.slice(name.length + 2);
  if (field("event") === "closed") throw new ApiError(0, JSON.parse(field("data") ?? "{}").reason);
  return { place: field("id"), data: field("data") };
}

/**
 * Never ends but by throwing. An `ApiError` of status 0 says that the stream was lost, and may be opened again.
 * @param {Topic} topic
 * @param {{from: string, filter: string, place: string | undefined}} start A place wins over `from`.
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<StreamEvent>}
 */
export async function* events(topic, { from, filter, place }, signal) {
  /** @type {Record<string, string>} */
  const headers = place ? { "Last-Event-ID": place } : {};
  const response = await request("GET", withQuery(`${topic.api}/events`, { from, filter }), { headers, signal });
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { done, value } = await reader.read().catch((error) => {
      throw signal.aborted ? error : new ApiError(0, "the connection to the broker was lost");
    });
    if (done) throw new ApiError(0, "the broker ended the stream");
    pending += value;
    // A large message comes in many pieces, and searching all of it after each would take quadratic time.
    if (!value.includes("\n")) continue;
    const blocks = pending.split("\n\n");
    pending = blocks.pop() ?? "";
    for (const block of blocks) yield eventOf(block);
  }
}
