// Request and reply. All replies for a topic go to one other topic, where a filter picks each requester's own.

import { BackPressureError, PayloadError, TimeoutError, closed } from "./errors.js";
import { MILLISECONDS, PROPERTIES, TEXT, checkOptions } from "./options.js";
import { Producer } from "./producer.js";
import { Reader } from "./reader.js";
import { randomName } from "./topic.js";
import { deferred } from "./waiting.js";

const REQUESTER = "geminga.requester";
const REQUEST = "geminga.request";
const WAITING_MAX = 10_000;

/** @typedef {import("./link.js").Session} Session */
/** @typedef {import("./message.js").Message} Message */
/** @typedef {import("./payload.js").Payload} Payload */
/** @typedef {import("./topic.js").Topic} Topic */

/**
 * @typedef {object} RequestOptions
 * @property {number} [timeoutMs] How long to wait for the reply. 30 s by default.
 * @property {string} [key]
 * @property {Record<string, string>} [properties]
 */

/** Sends requests to a topic, whose consumers answer with `message.reply`. */
export class Requester {
  #name;
  #topic;
  #producer;
  #reader;
  /** @type {Map<string | undefined, import("./waiting.js").Deferred<Message>>} */
  #waiting = new Map();
  #lastNumber = 0;
  /** @type {unknown} */
  #end;

  /**
   * @param {Session} session
   * @param {Topic} topic
   */
  static async open(session, topic) {
    const name = randomName();
    const reader = await Reader.open(session, topic.replies(), { filter: `"${REQUESTER}" = '${name}'` });
    try {
      return new Requester(name, topic, await Producer.open(session, topic, {}), reader);
    } catch (error) {
      await reader.close();
      throw error;
    }
  }

  /**
   * @param {string} name
   * @param {Topic} topic
   * @param {Producer} producer
   * @param {Reader} reader
   */
  constructor(name, topic, producer, reader) {
    this.#name = name;
    this.#topic = topic;
    this.#producer = producer;
    this.#reader = reader;
    void this.#listen();
  }

  /**
   * Gives the first reply. A request that has timed out stays in the topic, and may still be handled.
   * @param {Payload} payload
   * @param {RequestOptions} [options]
   * @returns {Promise<Message>}
   */
  async request(payload, options = {}) {
    checkOptions(options, { timeoutMs: MILLISECONDS, key: TEXT, properties: PROPERTIES });
    if (this.#end) throw this.#end;
    if (this.#waiting.size >= WAITING_MAX) {
      throw new BackPressureError(`${WAITING_MAX} requests wait for replies`, "Wait for some before making more");
    }
    const { timeoutMs = 30_000, key } = options;
    const number = String(++this.#lastNumber);
    /** @type {import("./waiting.js").Deferred<Message>} */
    const reply = deferred();
    this.#waiting.set(number, reply);
    const timer = setTimeout(() => {
      const what = `No reply to a request to ${this.#topic.name} came within ${timeoutMs} ms`;
      const error = new TimeoutError(what, "Check that a consumer calls `message.reply`, or raise `timeoutMs`");
      reply.reject(Object.assign(error, { possiblyStored: true }));
    }, timeoutMs);
    const properties = { ...options.properties, [REQUESTER]: this.#name, [REQUEST]: number };
    this.#producer.send(payload, { key, properties }).catch(reply.reject);
    try {
      return await reply.promise;
    } finally {
      clearTimeout(timer);
      this.#waiting.delete(number);
    }
  }

  /** Requests that still wait for their replies fail. */
  async close() {
    await Promise.all([this.#reader.close(), this.#producer.close()]);
  }

  async #listen() {
    try {
      for await (const reply of this.#reader) this.#waiting.get(reply.properties[REQUEST])?.resolve(reply);
      this.#end = closed("requester");
    } catch (error) {
      this.#end = error;
    }
    for (const reply of this.#waiting.values()) reply.reject(this.#end);
    await this.#producer.close();
  }
}

/** Publishes a consumer's replies. Its producer opens with the first, since most consumers have none. */
export class Replier {
  #session;
  #topic;
  /** @type {Promise<Producer> | undefined} */
  #producer;
  #isClosed = false;

  /**
   * @param {Session} session
   * @param {Topic} topic That of the requests.
   */
  constructor(session, topic) {
    this.#session = session;
    this.#topic = topic;
  }

  /**
   * @param {Message} request
   * @param {Payload} payload
   * @param {{ properties?: Record<string, string> }} options
   */
  async reply(request, payload, options) {
    checkOptions(options, { properties: PROPERTIES });
    if (this.#isClosed) throw closed("consumer");
    const { [REQUESTER]: requester, [REQUEST]: number } = request.properties;
    if (requester === undefined || number === undefined) {
      throw new PayloadError(`The message ${request.id} is no request`, "Send it with `client.requester`");
    }
    const properties = { ...options.properties, [REQUESTER]: requester, [REQUEST]: number };
    // After a producer has failed for good, the next reply tries a new one: the cause may have been mended by then.
    this.#producer ??= Producer.open(this.#session, this.#topic.replies(), {}, () => (this.#producer = undefined));
    await (await this.#producer).send(payload, { properties });
  }

  async close() {
    this.#isClosed = true;
    // One that failed to open has told its caller, and has nothing to close.
    const producer = await this.#producer?.catch(() => undefined);
    await producer?.close();
  }
}
