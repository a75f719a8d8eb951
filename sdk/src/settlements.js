import { RefusedError } from "./errors.js";
import { Changes, deferred } from "./waiting.js";

/** For how long an acknowledged message may still come, because the broker had read it before the ack. */
const ECHO_MS = 60_000;
/** Past this the oldest is forgotten, and could be shown again after a reconnect. */
const HELD_MAX = 100_000;

/** @typedef {import("./socket.js").Socket} Socket */

/**
 * Follows a consumer's messages until their acks are on disk. A new socket is sent again all that is unacknowledged,
 * and this tells which of those the application has had.
 */
export class Settlements {
  #hasAckTimeout;
  /** @type {Map<string, Socket | undefined>} Not yet acknowledged, each with the socket that last brought it. */
  #held = new Map();
  /** @type {Map<string, { cameOn: Socket | undefined, done: import("./waiting.js").Deferred<void> }>} */
  #unconfirmed = new Map();
  /** @type {Map<string, number>} Acknowledged, but the present socket has yet to bring it; each with a deadline. */
  #echoes = new Map();
  /** @type {Set<string>} Those of the held that the application has not taken yet. */
  #queued = new Set();
  /** @type {Socket | undefined} */
  #socket;
  /** @type {Error | undefined} */
  #end;
  #changes = new Changes();

  /** @param {boolean} hasAckTimeout */
  constructor(hasAckTimeout) {
    this.#hasAckTimeout = hasAckTimeout;
  }

  /** @param {Socket} socket */
  attach(socket) {
    this.#socket = socket;
    for (const id of this.#unconfirmed.keys()) this.#sendAck(id);
  }

  /** What the application has not taken is given up, since the broker may now send it to another consumer. */
  detach() {
    this.#socket = undefined;
    for (const id of this.#queued) this.#held.delete(id);
    this.#queued.clear();
  }

  /** @param {Error} error */
  end(error) {
    this.detach();
    this.#end = error;
    for (const { done } of this.#unconfirmed.values()) done.reject(error);
    this.#unconfirmed.clear();
    this.#changes.announce();
  }

  /**
   * Notes a message's arrival, and answers whether the application should get it.
   * @param {string} id
   */
  admit(id) {
    const ack = this.#unconfirmed.get(id);
    if (ack) ack.cameOn = this.#socket;
    if (ack || this.#takeEcho(id)) {
      // The gateway holds it for us anew. The first ack's answer is the one that counts.
      this.#socket?.send(JSON.stringify({ messageId: id }), () => {});
      return false;
    }
    const isLate = this.#hasAckTimeout && this.#held.get(id) === this.#socket && !this.#queued.has(id);
    const isNew = isLate || !this.#held.has(id);
    this.#held.set(id, this.#socket);
    if (isNew) this.#queued.add(id);
    if (this.#held.size > HELD_MAX) this.#held.delete(/** @type {string} */ (this.#held.keys().next().value));
    return isNew;
  }

  /** @param {string} id */
  noteTaken(id) {
    this.#queued.delete(id);
  }

  /** @param {string} id */
  ack(id) {
    const earlier = this.#unconfirmed.get(id);
    if (earlier) return earlier.done.promise;
    /** @type {import("./waiting.js").Deferred<void>} */
    const done = deferred();
    // Callers need not wait for an ack, and a process must not die of one that it left alone.
    done.promise.catch(() => {});
    if (this.#end) {
      done.reject(this.#end);
    } else {
      this.#unconfirmed.set(id, { cameOn: this.#held.get(id), done });
      this.#held.delete(id);
      this.#sendAck(id);
    }
    return done.promise;
  }

  /**
   * If the present socket has not brought it, it is on its way again as it is.
   * @param {string} id
   */
  nack(id) {
    const isHeldHere = this.#held.get(id) === this.#socket;
    this.#held.delete(id);
    if (isHeldHere) this.#socket?.send(JSON.stringify({ type: "negativeAcknowledge", messageId: id }), () => {});
  }

  /** @param {number} timeoutMs */
  async untilConfirmed(timeoutMs) {
    await this.#changes.until(() => this.#unconfirmed.size === 0, timeoutMs);
  }

  /** @param {string} id */
  #sendAck(id) {
    const socket = this.#socket;
    socket?.send(JSON.stringify({ messageId: id }), ({ result, errorMsg }) => {
      const ack = this.#unconfirmed.get(id);
      if (!ack) return;
      const isFromBefore = ack.cameOn !== socket;
      this.#unconfirmed.delete(id);
      if (isFromBefore) this.#expectEcho(id);
      // An earlier ack may have got through, and have let the message be deleted. If not, its echo is acknowledged.
      if (result === "ok" || isFromBefore) ack.done.resolve();
      else ack.done.reject(new RefusedError(`The broker refused the ack: ${errorMsg}`, "The message may come again"));
      this.#changes.announce();
    });
  }

  /** @param {string} id */
  #expectEcho(id) {
    const now = performance.now();
    for (const [old, deadline] of this.#echoes) {
      if (deadline > now) break;
      this.#echoes.delete(old);
    }
    this.#echoes.set(id, now + ECHO_MS);
  }

  /** @param {string} id */
  #takeEcho(id) {
    const deadline = this.#echoes.get(id);
    return deadline !== undefined && this.#echoes.delete(id) && deadline > performance.now();
  }
}
