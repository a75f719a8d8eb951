import { closed } from "./errors.js";
import { Inbox, PREFETCH_RULES } from "./inbox.js";
import { Link } from "./link.js";
import { ConsumerMessage } from "./message.js";
import { BOOLEAN, MILLISECONDS, NAME, TEXT, check, checkOptions, integer, oneOf } from "./options.js";
import { Replier } from "./requester.js";
import { Settlements } from "./settlements.js";
import { Topic } from "./topic.js";

const CLOSE_TIMEOUT_MS = 5000;

/**
 * @typedef {object} ConsumerOptions
 * @property {"Exclusive" | "Failover" | "Shared" | "Key_Shared" | "Broadcast"} [type] `Exclusive` by default.
 * @property {string} [name] It decides a `Key_Shared` consumer's keys, and keeps a `Broadcast` consumer's place.
 * @property {"earliest" | "latest"} [from] Where a new subscription starts. `earliest` by default.
 * @property {string} [filter] A selector, as in `region = 'eu' AND amount > 100`. What it skips is acknowledged.
 * @property {number} [ackTimeoutMs] Has a message come again that is unacknowledged for this long. Off by default.
 * @property {number} [backoffMs] How long a message rests after its first failure, and twice that after the next.
 *   Without it, one comes again a minute after its `nack`.
 * @property {number} [maxRedeliveries] A message that fails once more than this becomes a dead letter.
 * @property {string} [deadLetterTopic] `TOPIC-SUBSCRIPTION-DLQ` by default.
 * @property {boolean} [replicated] Has the subscription and its acks follow the topic to its other clusters.
 * @property {number} [prefetch] How many messages may wait for the application. 100 by default.
 * @property {number} [prefetchBytes] And about how many bytes. 8 MiB by default.
 */

const RULES = {
  type: oneOf("Exclusive", "Failover", "Shared", "Key_Shared", "Broadcast"),
  name: NAME,
  from: oneOf("earliest", "latest"),
  filter: TEXT,
  ackTimeoutMs: integer(1000, 2 ** 31 - 1),
  backoffMs: MILLISECONDS,
  maxRedeliveries: integer(1),
  deadLetterTopic: NAME,
  replicated: BOOLEAN,
  ...PREFETCH_RULES,
};

/** @param {ConsumerOptions} options */
function queryOf(options) {
  checkOptions(options, RULES);
  if (options.type === "Broadcast" && options.name === undefined) {
    throw new TypeError("A Broadcast consumer needs a `name`, which keeps its place while it reconnects.");
  }
  return {
    pullMode: true,
    subscriptionType: options.type,
    consumerName: options.name,
    subscriptionInitialPosition: options.from === "latest" ? "Latest" : "Earliest",
    filter: options.filter,
    ackTimeoutMillis: options.ackTimeoutMs,
    redeliveryBackoffMillis: options.backoffMs,
    maxRedeliverCount: options.maxRedeliveries,
    deadLetterTopic: options.deadLetterTopic && new Topic(options.deadLetterTopic).name,
    replicateSubscriptionState: options.replicated,
  };
}

/** Takes messages from a subscription, which keeps each until it is acknowledged. */
export class Consumer {
  #link;
  #inbox;
  #settlements;
  #replier;

  /**
   * @param {import("./link.js").Session} session
   * @param {Topic} topic
   * @param {string} subscription
   * @param {ConsumerOptions} options
   */
  static async open(session, topic, subscription, options) {
    const consumer = new Consumer(session, topic, subscription, options);
    await consumer.#link.open();
    return consumer;
  }

  /**
   * @param {import("./link.js").Session} session
   * @param {Topic} topic
   * @param {string} subscription
   * @param {ConsumerOptions} options
   */
  constructor(session, topic, subscription, options) {
    check("subscription", subscription, NAME);
    const query = queryOf(options);
    const settlements = (this.#settlements = new Settlements(options.ackTimeoutMs !== undefined));
    const replier = (this.#replier = new Replier(session, topic));
    /** @type {import("./message.js").Actions} */
    const actions = {
      ack: (id) => settlements.ack(id),
      nack: (id) => settlements.nack(id),
      reply: (request, payload, replyOptions) => replier.reply(request, payload, replyOptions),
    };
    const inbox = (this.#inbox = new Inbox(options, (delivery) => {
      settlements.noteTaken(delivery.messageId);
      return new ConsumerMessage(delivery, actions);
    }));
    this.#link = new Link(session, {
      kind: "consumer",
      topic,
      subscription,
      query: () => query,
      onOpen: (socket, { maxMessageSize }) => {
        settlements.attach(socket);
        inbox.attach(socket, maxMessageSize, ({ messageId }) => settlements.admit(messageId));
      },
      onDrop: () => {
        settlements.detach();
        inbox.clear();
      },
      onEnd: (error) => {
        settlements.end(error);
        inbox.end(error);
        void replier.close();
      },
      close: () => this.close(),
    });
  }

  /**
   * Ends when the consumer is closed, and throws if it fails for good. Leaving the loop closes it.
   * @returns {AsyncIterator<ConsumerMessage, void, undefined>}
   */
  [Symbol.asyncIterator]() {
    return this.#inbox.iterate(() => this.close());
  }

  /**
   * Gives the next message, or nothing once `timeoutMs` has passed.
   * @param {{ timeoutMs?: number }} [options]
   * @returns {Promise<ConsumerMessage | undefined>}
   */
  receive(options = {}) {
    return this.#inbox.receive(options);
  }

  /** Waits up to 5 s for its acks to be confirmed, and disconnects. What is unacknowledged will come again. */
  async close() {
    this.#inbox.end(closed("consumer"));
    await this.#replier.close();
    await this.#settlements.untilConfirmed(CLOSE_TIMEOUT_MS);
    await this.#link.close();
  }
}
