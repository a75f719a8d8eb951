import { ConnectionError, RefusedError, closed, reasonOf, refusal } from "./errors.js";
import { Link } from "./link.js";
import { NAME, check, checkOptions, integer, oneOf } from "./options.js";
import { Outbox } from "./outbox.js";
import { publishFrame } from "./publish.js";
import { randomName } from "./topic.js";

/**
 * @typedef {object} ProducerOptions
 * @property {string} [name] Random by default. One producer of a name can be connected to a topic at a time.
 * @property {"single" | "roundRobin"} [routing] Where messages with no key go: to one partition (the default), or to
 *   each in turn.
 * @property {number} [sendTimeoutMs] For how long a send is tried, across reconnects. 30 s by default.
 * @property {number} [maxPending] How many messages may wait for their receipts. 10,000 by default.
 * @property {number} [maxPendingBytes] And how many bytes, as they are sent. 16 MiB by default.
 */

/**
 * @typedef {object} Receipt
 * @property {string | undefined} id The message's. The broker does not give that of a duplicate.
 * @property {boolean} duplicate The topic had it already, and has not stored it again.
 */

/** A socket that has just closed is gone from the gateway by then. */
const CONFLICTS_MAX = 4;

const RULES = {
  name: NAME,
  routing: oneOf("single", "roundRobin"),
  // Well within the six hours for which a topic remembers a silent producer.
  sendTimeoutMs: integer(1, 3600_000),
  maxPending: integer(1),
  maxPendingBytes: integer(1),
};

/** Publishes to one topic. */
export class Producer {
  #session;
  #topic;
  #link;
  #outbox;
  #name;
  #conflicts = 0;
  #payloadBytesMax = 0;
  /** @type {import("./errors.js").GemingaError | undefined} Why it takes no more. */
  #end;

  /**
   * @param {import("./link.js").Session} session
   * @param {import("./topic.js").Topic} topic
   * @param {ProducerOptions} options
   * @param {() => void} [onEnd]
   */
  static async open(session, topic, options, onEnd = () => {}) {
    const producer = new Producer(session, topic, options, onEnd);
    await producer.#link.open();
    return producer;
  }

  /**
   * @param {import("./link.js").Session} session
   * @param {import("./topic.js").Topic} topic
   * @param {ProducerOptions} options
   * @param {() => void} onEnd
   */
  constructor(session, topic, options, onEnd) {
    checkOptions(options, RULES);
    const { sendTimeoutMs = 30_000, maxPending = 10_000, maxPendingBytes = 16 << 20 } = options;
    const messageRoutingMode = options.routing === "roundRobin" ? "RoundRobinPartition" : undefined;
    const limits = { sendTimeoutMs, maxPending, maxPendingBytes, canResend: topic.isPersistent };
    this.#session = session;
    this.#topic = topic;
    this.#name = randomName();
    this.#outbox = new Outbox(limits, () => this.#link.trouble);
    this.#link = new Link(session, {
      kind: "producer",
      topic,
      query: () => ({
        producerName: options.name ?? this.#ownName(),
        deduplicate: topic.isPersistent,
        messageRoutingMode,
      }),
      onOpen: (socket, { maxMessageSize, lastSequenceId = -1 }) => {
        this.#payloadBytesMax = maxMessageSize;
        this.#outbox.attach(socket, lastSequenceId);
      },
      onDrop: (error) => this.#outbox.detach(error),
      onEnd: (error) => {
        this.#end = error;
        this.#outbox.end(error);
        onEnd();
      },
      close: () => this.close(),
    });
  }

  /**
   * Resolves once the message is synced to disk. Messages are stored once each, and in the order of the calls, so
   * there is no need to wait for one before sending the next.
   * @param {import("./payload.js").Payload} payload
   * @param {import("./publish.js").SendOptions} [options]
   * @returns {Promise<Receipt>}
   */
  async send(payload, options = {}) {
    if (this.#end) throw this.#end;
    return this.#outbox.add(publishFrame(payload, options, this.#payloadBytesMax), options.sequenceId);
  }

  /** Waits until there is room for more. Call it before each send that you do not wait for. */
  async ready() {
    await this.#outbox.untilRoom();
    if (this.#end) throw this.#end;
  }

  /** Waits until no send is under way. One that fails rejects its own promise, and not this. */
  async flush() {
    await this.#outbox.untilEmpty();
  }

  /**
   * Calls off a delayed message, for every subscription.
   * @param {string} id From its receipt.
   */
  async cancel(id) {
    check("id", id, NAME);
    const { url, tokens, connectTimeoutMs } = this.#session;
    const token = await tokens.get();
    const action = `cancel the message ${id}`;
    const response = await fetch(new URL(`api/v1/topics/${this.#topic.path}/messages/${encodeURIComponent(id)}`, url), {
      method: "DELETE",
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(connectTimeoutMs),
    }).catch((cause) => {
      throw new ConnectionError(`Cannot ${action}: ${reasonOf(cause)}`, "It is safe to try again", cause);
    });
    if (response.ok) return;
    // A proxy's error is no JSON.
    const { reason } = await response.json().catch(() => ({ reason: `the status is ${response.status}` }));
    const advice = response.status === 409 ? "Expect consumers to get it" : undefined;
    throw refusal(action, response.status, reason, advice);
  }

  /** Takes no more messages, waits for those that are under way, and disconnects. */
  async close() {
    this.#end ??= closed("producer");
    await this.flush();
    await this.#link.close();
  }

  /**
   * When a device changes its network, the gateway keeps the old socket, and so the name, for minutes. The name is
   * worth that wait only while a message that may be stored needs it to be known as a repeat.
   */
  #ownName() {
    const { trouble } = this.#link;
    this.#conflicts = trouble instanceof RefusedError && trouble.status === 409 ? this.#conflicts + 1 : 0;
    if (this.#conflicts >= CONFLICTS_MAX && !this.#outbox.hasDoubts()) this.#name = randomName();
    return this.#name;
  }
}
