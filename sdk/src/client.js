import { Consumer } from "./consumer.js";
import { FUNCTION, MILLISECONDS, TEXT, checkOptions, either } from "./options.js";
import { Producer } from "./producer.js";
import { Reader } from "./reader.js";
import { Requester } from "./requester.js";
import { Tokens } from "./tokens.js";
import { Topic } from "./topic.js";

/**
 * @typedef {object} ClientOptions
 * @property {string | URL} [url] The broker's HTTP address. `http://127.0.0.1:8080` by default.
 * @property {string | (() => string | Promise<string>)} [token] A function is asked again before each token expires.
 * @property {number} [connectTimeoutMs] For how long a first connection is tried. 10 s by default.
 * @property {number} [maxReconnectDelayMs] The longest pause between attempts to connect. 10 s by default.
 * @property {(status: import("./link.js").Status) => void} [onStatus] Hears how each connection is doing.
 */

const RULES = {
  url: either(TEXT, ["a URL", (value) => value instanceof URL]),
  token: either(TEXT, FUNCTION),
  connectTimeoutMs: MILLISECONDS,
  maxReconnectDelayMs: MILLISECONDS,
  onStatus: FUNCTION,
};

/**
 * Opens producers, consumers, readers and requesters. Each is given once it is connected, and from then on reconnects
 * by itself. A topic is written `orders`, `acme/shop/orders` or `persistent://acme/shop/orders`.
 */
export class Client {
  /** @type {import("./link.js").Session} */
  #session;

  /** @param {ClientOptions} [options] */
  constructor(options = {}) {
    checkOptions(options, RULES);
    this.#session = {
      url: baseOf(String(options.url ?? "http://127.0.0.1:8080")),
      tokens: new Tokens(options.token),
      connectTimeoutMs: options.connectTimeoutMs ?? 10_000,
      maxReconnectDelayMs: options.maxReconnectDelayMs ?? 10_000,
      onStatus: options.onStatus ?? (() => {}),
      roles: new Set(),
      isClosed: false,
    };
  }

  /**
   * @param {string} topic
   * @param {import("./producer.js").ProducerOptions} [options]
   */
  async producer(topic, options = {}) {
    return Producer.open(this.#session, new Topic(topic), options);
  }

  /**
   * @param {string} topic
   * @param {string} subscription
   * @param {import("./consumer.js").ConsumerOptions} [options]
   */
  async consumer(topic, subscription, options = {}) {
    return Consumer.open(this.#session, new Topic(topic), subscription, options);
  }

  /**
   * @param {string} topic
   * @param {import("./reader.js").ReaderOptions} [options]
   */
  async reader(topic, options = {}) {
    return Reader.open(this.#session, new Topic(topic), options);
  }

  /**
   * Its replies come through the topic of the same name with `-replies` at its end.
   * @param {string} topic
   */
  async requester(topic) {
    return Requester.open(this.#session, new Topic(topic));
  }

  /** Closes all that it has opened, each as its own `close` does. */
  async close() {
    this.#session.isClosed = true;
    await Promise.all([...this.#session.roles].map((role) => role.close()));
  }
}

/**
 * A path is kept, for a broker behind a proxy.
 * @param {string} address
 */
function baseOf(address) {
  const url = /^(http|ws)s?:\/\//i.test(address) && URL.canParse(address) && new URL(address.replace(/^ws/i, "http"));
  if (!url || url.username || url.password) {
    throw new TypeError("`url` must be the broker's HTTP address, such as http://127.0.0.1:8080, with no password.");
  }
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return url;
}
