import { Inbox, PREFETCH_RULES } from "./inbox.js";
import { Link } from "./link.js";
import { ReaderMessage } from "./message.js";
import { DATE, NAME, TEXT, checkOptions, either } from "./options.js";

/** A bookmark covers delayed messages that fell due together only once the last of them has come. */
const RECENT_MAX = 10_000;

/**
 * @typedef {object} ReaderOptions
 * @property {"earliest" | "latest" | Date | (string & {})} [from] `latest` by default. Any other string is the
 *   `bookmark` of the message to go on after.
 * @property {string} [filter] A selector, as in `region = 'eu' AND amount > 100`.
 * @property {number} [prefetch] How many messages may wait for the application. 100 by default.
 * @property {number} [prefetchBytes] And about how many bytes. 8 MiB by default.
 */

const RULES = { from: either(["earliest, latest, a bookmark", NAME[1]], DATE), filter: TEXT, ...PREFETCH_RULES };

/** Follows a topic with no subscription, and so with no acks. */
export class Reader {
  #link;
  #inbox;
  /** Where the next socket starts. */
  #from;
  /** @type {[Set<string>, Set<string>]} The ids that came last: the newer, and the older. */
  #recent = [new Set(), new Set()];

  /**
   * @param {import("./link.js").Session} session
   * @param {import("./topic.js").Topic} topic
   * @param {ReaderOptions} options
   */
  static async open(session, topic, options) {
    const reader = new Reader(session, topic, options);
    await reader.#link.open();
    return reader;
  }

  /**
   * @param {import("./link.js").Session} session
   * @param {import("./topic.js").Topic} topic
   * @param {ReaderOptions} options
   */
  constructor(session, topic, options) {
    checkOptions(options, RULES);
    const { from = "latest", filter } = options;
    this.#from = from;
    this.#inbox = new Inbox(options, (delivery) => new ReaderMessage(delivery));
    this.#link = new Link(session, {
      kind: "reader",
      topic,
      query: () => ({ pullMode: true, bookmarks: true, filter, ...startAt(this.#from) }),
      onOpen: (socket, { maxMessageSize, bookmark }) => {
        this.#from = bookmark ?? this.#from;
        this.#inbox.attach(socket, maxMessageSize, (delivery) => this.#admit(delivery));
      },
      // What has arrived stays good, and the next socket starts after it.
      onDrop: () => {},
      onEnd: (error) => this.#inbox.end(error),
      close: () => this.close(),
    });
  }

  /**
   * Ends when the reader is closed, and throws if it fails for good. Leaving the loop closes it.
   * @returns {AsyncIterator<ReaderMessage, void, undefined>}
   */
  [Symbol.asyncIterator]() {
    return this.#inbox.iterate(() => this.close());
  }

  /**
   * Gives the next message, or nothing once `timeoutMs` has passed.
   * @param {{ timeoutMs?: number }} [options]
   * @returns {Promise<ReaderMessage | undefined>}
   */
  receive(options = {}) {
    return this.#inbox.receive(options);
  }

  close() {
    return this.#link.close();
  }

  /** @param {import("./message.js").Delivery} delivery */
  #admit({ messageId, bookmark }) {
    if (bookmark === undefined) return true;
    this.#from = bookmark;
    const [newer, older] = this.#recent;
    if (newer.has(messageId) || older.has(messageId)) return false;
    if (newer.add(messageId).size === RECENT_MAX) this.#recent = [new Set(), newer];
    return true;
  }
}

/** @param {string | Date} from */
function startAt(from) {
  if (from instanceof Date) return { startTime: from.getTime() };
  return from === "earliest" || from === "latest" ? { messageId: from } : { bookmark: from };
}
