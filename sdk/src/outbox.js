import { BackPressureError, ConnectionError, RefusedError, TimeoutError, isTermination } from "./errors.js";
import { Changes, deferred } from "./waiting.js";

/** @typedef {import("./socket.js").Socket} Socket */
/** @typedef {import("./errors.js").GemingaError} GemingaError */

/**
 * @typedef {object} Send
 * @property {string} frame
 * @property {number | undefined} sequenceId Unless the caller chose one, it is given when first written.
 * @property {number} deadline
 * @property {boolean} wasWritten
 * @property {import("./waiting.js").Deferred<import("./producer.js").Receipt>} receipt
 */

/** A producer's messages, from `send` until their receipts. It writes them to each new socket, in their order. */
export class Outbox {
  #limits;
  #findTrouble;
  /** @type {Set<Send>} */
  #pending = new Set();
  /** @type {Set<Send>} They have timed out, but take up room for as long as the socket may still hold them. */
  #overdue = new Set();
  #bytes = 0;
  #nextSequenceId = 0;
  /** @type {Socket | undefined} */
  #socket;
  /** @type {import("./waiting.js").Timer} */
  #timer;
  #changes = new Changes();

  /**
   * @param {{ sendTimeoutMs: number, maxPending: number, maxPendingBytes: number, canResend: boolean }} limits
   * @param {() => GemingaError | undefined} findTrouble
   */
  constructor(limits, findTrouble) {
    this.#limits = limits;
    this.#findTrouble = findTrouble;
  }

  /** Wakes at half of the limits, which leaves room for every loop that waits here to send its message. */
  async untilRoom() {
    await this.#changes.until(() => this.#fullness() < 0.5);
  }

  async untilEmpty() {
    await this.#changes.until(() => this.#pending.size === 0);
  }

  /** Whether a message has been written, and has no receipt. */
  hasDoubts() {
    return [...this.#pending].some((send) => send.wasWritten);
  }

  /**
   * @param {string} frame
   * @param {number | undefined} sequenceId
   */
  add(frame, sequenceId) {
    if (this.#fullness() >= 1) {
      const what = `${this.#pending.size + this.#overdue.size} messages of ${this.#bytes} bytes wait for receipts`;
      const advice = "Put `await producer.ready()` before each send, or raise `maxPending` or `maxPendingBytes`";
      throw new BackPressureError(what, advice);
    }
    const deadline = performance.now() + this.#limits.sendTimeoutMs;
    /** @type {Send} */
    const send = { frame, sequenceId, deadline, wasWritten: false, receipt: deferred() };
    this.#pending.add(send);
    this.#bytes += frame.length;
    this.#timer ??= setTimeout(() => this.#expire(), this.#limits.sendTimeoutMs);
    if (this.#socket) this.#write(this.#socket, send);
    return send.receipt.promise;
  }

  /**
   * @param {Socket} socket
   * @param {number} lastSequenceId What is stored under the producer's name, perhaps by an earlier process.
   */
  attach(socket, lastSequenceId) {
    this.#socket = socket;
    this.#nextSequenceId = Math.max(this.#nextSequenceId, lastSequenceId + 1);
    for (const send of this.#pending) this.#write(socket, send);
  }

  /** @param {GemingaError} cause */
  detach(cause) {
    this.#socket = undefined;
    for (const send of this.#overdue) this.#remove(send);
    if (this.#limits.canResend) return;
    const advice = "A non-persistent topic cannot tell a repeat, so send it again only if a second copy does no harm";
    for (const send of this.#pending) {
      if (send.wasWritten) this.#fail(send, new ConnectionError(cause.reason, advice, cause));
    }
  }

  /** @param {GemingaError} error */
  end(error) {
    this.#socket = undefined;
    for (const send of this.#overdue) this.#remove(send);
    for (const send of this.#pending) this.#fail(send, copyOf(error));
  }

  #fullness() {
    const { maxPending, maxPendingBytes } = this.#limits;
    return Math.max((this.#pending.size + this.#overdue.size) / maxPending, this.#bytes / maxPendingBytes);
  }

  /**
   * @param {Socket} socket
   * @param {Send} send
   */
  #write(socket, send) {
    send.sequenceId ??= this.#nextSequenceId;
    this.#nextSequenceId = Math.max(this.#nextSequenceId, send.sequenceId + 1);
    const { wasWritten } = send;
    send.wasWritten = true;
    socket.send(`{"sequenceId":${send.sequenceId},${send.frame.slice(1)}`, (answer) => {
      const { result, errorMsg, messageId, duplicate = false } = answer;
      if (result === "ok") {
        send.receipt.resolve({ id: duplicate ? undefined : messageId, duplicate });
        return this.#remove(send);
      }
      // A later message would hide one that failed in storage, so a new socket must start again with it.
      const isStorageFault = result === "send-error:8" && /^(not|possibly) stored:/.test(errorMsg);
      if (isStorageFault && !isTermination(errorMsg)) return socket.drop(errorMsg);
      send.wasWritten = wasWritten;
      const advice = "Sending it again as it is will not help";
      this.#fail(send, new RefusedError(`The broker refused the message: ${errorMsg}`, advice));
    });
  }

  /** All have the same timeout, so they fall due in their order and one timer serves. */
  #expire() {
    const cause = this.#findTrouble();
    const what = `No receipt came within ${this.#limits.sendTimeoutMs} ms${cause ? `. ${cause.reason}` : ""}`;
    for (const send of this.#pending) {
      const left = send.deadline - performance.now();
      if (left > 0) {
        this.#timer = setTimeout(() => this.#expire(), left);
        break;
      }
      const advice = `The message ${send.wasWritten ? "may have been" : "was not"} stored`;
      const error = new TimeoutError(what, `${advice}. To wait longer, raise \`sendTimeoutMs\``, cause);
      send.receipt.reject(Object.assign(error, { possiblyStored: send.wasWritten }));
      this.#pending.delete(send);
      if (this.#socket) this.#overdue.add(send);
      else this.#bytes -= send.frame.length;
    }
    this.#noteChange();
  }

  /**
   * @param {Send} send
   * @param {GemingaError} error
   */
  #fail(send, error) {
    send.receipt.reject(Object.assign(error, { possiblyStored: send.wasWritten }));
    this.#remove(send);
  }

  /** @param {Send} send */
  #remove(send) {
    if (this.#pending.delete(send) || this.#overdue.delete(send)) this.#bytes -= send.frame.length;
    this.#noteChange();
  }

  #noteChange() {
    if (this.#pending.size === 0) {
      clearTimeout(this.#timer);
      this.#timer = undefined;
    }
    this.#changes.announce();
  }
}

/**
 * Each send needs its own, since `possiblyStored` differs.
 * @param {GemingaError} error
 * @returns {GemingaError}
 */
function copyOf(error) {
  const { message, cause } = error;
  return Object.assign(Reflect.construct(error.constructor, ["", "", cause]), error, { message });
}
