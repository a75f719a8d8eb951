import { PayloadError, reasonOf } from "./errors.js";
import { fromBase64 } from "./payload.js";

/**
 * A message as the broker sends it. One that is damaged has an `errorMsg`, and little else.
 * @typedef {object} Delivery
 * @property {string} messageId
 * @property {string} topic
 * @property {number} redeliveryCount
 * @property {string} [payload]
 * @property {string} [errorMsg]
 * @property {Record<string, string>} [properties]
 * @property {string} [key]
 * @property {string} [orderingKey]
 * @property {string} [publishTime]
 * @property {string} [eventTime]
 * @property {string} [producerName]
 * @property {number} [sequenceId]
 * @property {string} [replicatedFrom]
 * @property {string} [bookmark]
 * @property {boolean} [gap]
 */

/**
 * @typedef {object} Actions
 * @property {(id: string) => Promise<void>} ack
 * @property {(id: string) => void} nack
 * @property {(request: Message, payload: Payload, options: SendOptions) => Promise<void>} reply
 */
/** @typedef {import("./payload.js").Payload} Payload */
/** @typedef {import("./publish.js").SendOptions} SendOptions */

const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Its payload is decoded only when it is asked for, so a bad one fails there and not in the loop that receives. */
export class Message {
  #payload;
  #damage;

  /** @param {Delivery} delivery */
  constructor(delivery) {
    this.#payload = delivery.payload;
    this.#damage = delivery.errorMsg;
    /** @readonly */
    this.id = delivery.messageId;
    /** @readonly The full name. On a partitioned topic, that of the partition. */
    this.topic = delivery.topic;
    /** @readonly */
    this.key = delivery.key;
    /** @readonly */
    this.orderingKey = delivery.orderingKey;
    /** @readonly */
    this.properties = /** @type {Record<string, string | undefined>} */ (delivery.properties ?? {});
    /** @readonly */
    this.publishTime = new Date(delivery.publishTime ?? 0);
    /** @readonly */
    this.eventTime = delivery.eventTime === undefined ? undefined : new Date(delivery.eventTime);
    /** @readonly */
    this.producerName = delivery.producerName;
    /** @readonly */
    this.sequenceId = delivery.sequenceId;
    /** @readonly The cluster where it was published, if that is another. */
    this.replicatedFrom = delivery.replicatedFrom;
  }

  bytes() {
    if (this.#payload !== undefined) return fromBase64(this.#payload);
    const advice = "A consumer can acknowledge it to move on";
    throw new PayloadError(`The message ${this.id} cannot be read: ${this.#damage}`, advice);
  }

  text() {
    const bytes = this.bytes();
    try {
      return decoder.decode(bytes);
    } catch (cause) {
      throw new PayloadError(`The message ${this.id} is not UTF-8`, "Read it with `bytes()`", cause);
    }
  }

  /**
   * Nothing checks that the value is a `T`.
   * @template [T=unknown]
   * @returns {T}
   */
  json() {
    const text = this.text();
    try {
      return JSON.parse(text.replace(/^\uFEFF/, ""));
    } catch (cause) {
      throw new PayloadError(`The message ${this.id} is not JSON: ${reasonOf(cause)}`, "Read it with `text()`", cause);
    }
  }
}

export class ReaderMessage extends Message {
  /** @param {Delivery} delivery */
  constructor(delivery) {
    super(delivery);
    /** @readonly A reader `from` this goes on after this message. Non-persistent topics have none. */
    this.bookmark = delivery.bookmark;
    /** @readonly Messages just before this one were deleted before the reader got to them. */
    this.followsGap = delivery.gap === true;
  }
}

/** Of `ack` and `nack`, only the first call counts. */
export class ConsumerMessage extends Message {
  #actions;
  /** @type {Promise<void> | undefined} */
  #settled;

  /**
   * @param {Delivery} delivery
   * @param {Actions} actions
   */
  constructor(delivery, actions) {
    super(delivery);
    this.#actions = actions;
    /** @readonly */
    this.redeliveryCount = delivery.redeliveryCount;
  }

  /** Resolves once the ack is on disk. There is no need to wait: one that fails only lets the message come again. */
  ack() {
    return (this.#settled ??= this.#actions.ack(this.id));
  }

  /** Has the message delivered again later, and counts a failure against it. */
  nack() {
    this.#settled ??= Promise.resolve(this.#actions.nack(this.id));
  }

  /**
   * Answers a requester, and resolves once the reply is stored. The request still needs its `ack`.
   * @param {Payload} payload
   * @param {Pick<SendOptions, "properties">} [options]
   */
  reply(payload, options = {}) {
    return this.#actions.reply(this, payload, options);
  }
}
