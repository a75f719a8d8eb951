// Follows a topic as a reader: it keeps its place over pauses and lost connections, and never floods the page.

import { get, hasStatus } from "../core/api.js";
import { reasonOf } from "../core/format.js";
import { sleep } from "../core/page.js";
import { recentStart } from "./peek.js";
import { events } from "./stream.js";

/** @import { Topic } from "../core/names.js" */

export const STEP = 100;
const FLOOD = { messages: 5000, characters: 64 << 20, millis: 2000 };
const RETRY_MS = { first: 250, most: 5000 };

/**
 * @typedef {"connecting" | "live" | "paused" | "stepped" | "flooded" | "retrying" | "failed"} TailState
 * Reading from the past stops as "stepped" after each `STEP` messages.
 */

/**
 * @typedef {object} TailOptions
 * @property {Topic} topic
 * @property {number} partitions
 * @property {string} from "recent", "latest", "earliest", or milliseconds since 1970.
 * @property {string} filter
 * @property {(data: string) => void} onMessage
 * @property {(state: TailState, reason?: string) => void} onState
 */

export class Tail {
  #options;
  #from;
  /** @type {string | undefined} */
  #place;
  #run = new AbortController();
  #left = 0;

  /** @param {TailOptions} options */
  constructor(options) {
    this.#options = options;
    this.#from = options.from;
    this.isFromPast = !["recent", "latest"].includes(options.from);
  }

  pause() {
    this.#stop("paused");
  }

  async resume() {
    this.#run.abort();
    const { signal } = (this.#run = new AbortController());
    this.#left = this.isFromPast ? STEP : Infinity;
    this.#options.onState("connecting");
    for (let wait = RETRY_MS.first; !signal.aborted; wait = Math.min(wait * 2, RETRY_MS.most)) {
      try {
        await this.#read(signal, () => (wait = RETRY_MS.first));
      } catch (error) {
        if (signal.aborted) return;
        if (!hasStatus(error, 0, 429, 502, 503, 504)) return this.#stop("failed", reasonOf(error));
        this.#options.onState("retrying", reasonOf(error));
        await sleep(wait * (0.5 + Math.random() / 2), signal);
      }
    }
  }

  /** @param {TailState} state @param {string} [reason] */
  #stop(state, reason) {
    this.#run.abort();
    this.#options.onState(state, reason);
  }

  /** @param {AbortSignal} signal @param {() => void} onOpen */
  async #read(signal, onOpen) {
    const { topic, partitions, filter, onMessage, onState } = this.#options;
    // Reading creates a topic that is missing, so a tail left open would bring back one that was deleted.
    await get(`${topic.admin}/partitions`, signal);
    if (this.#from === "recent") this.#from = await recentStart(topic, partitions, signal);
    let recent = null;
    for await (const { place, data } of events(topic, { from: this.#from, filter, place: this.#place }, signal)) {
      if (signal.aborted) return;
      if (!recent) {
        onOpen();
        onState("live");
      }
      if (!recent || Date.now() - recent.since > FLOOD.millis)
        recent = { since: Date.now(), messages: 0, characters: 0 };
      this.#place = place ?? this.#place;
      if (data === undefined) continue;
      onMessage(data);
      if (--this.#left === 0) return this.#stop("stepped");
      recent.messages += 1;
      recent.characters += data.length;
      if (!this.isFromPast && (recent.messages > FLOOD.messages || recent.characters > FLOOD.characters)) {
        // Going on from here would only fall further behind.
        this.#from = "latest";
        this.#place = undefined;
        return this.#stop("flooded");
      }
    }
  }
}
