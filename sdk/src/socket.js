import { ConnectionError, refusal } from "./errors.js";
import { afterThisTask, deferred, unlessAborted } from "./waiting.js";

/** Even at three bytes for a character, this fits the smallest frame that a broker can be set to take. */
const BATCH_CHARACTERS_MAX = 64 << 10;
const GREETING_TIMEOUT_MS = 30_000;
const CLOSE_TIMEOUT_MS = 2000;
/** One such silence earns the broker a question, and a second ends the socket. */
const SILENCE_MS = 15_000;
const ADVICE = "Check that the broker runs at `url`, and that it allows this page's origin if this is a browser";

/**
 * @typedef {object} Greeting
 * @property {number} maxMessageSize
 * @property {number} [lastSequenceId]
 * @property {string} [bookmark]
 */
/** @typedef {{ result: string, errorMsg: string, messageId?: string, duplicate?: boolean }} Answer */
/** @typedef {import("./message.js").Delivery} Delivery */
/** @typedef {import("./errors.js").GemingaError} GemingaError */

/** One connection. It gathers frames into arrays, matches up answers, and notices a peer that has gone silent. */
export class Socket {
  #native;
  #action;
  /** @type {import("./waiting.js").Deferred<Greeting>} */
  #greeting = deferred();
  /** @type {import("./waiting.js").Deferred<GemingaError>} */
  #ending = deferred();
  #hasEnded = false;
  /** @type {string[]} */
  #batch = [];
  #batchCharacters = 0;
  /** @type {Map<string, (answer: Answer) => void>} */
  #unanswered = new Map();
  #lastContext = 0;
  #silences = 0;
  /** @type {import("./waiting.js").Timer} */
  #timer;
  /** @type {(delivery: Delivery) => void} */
  onDelivery = () => {};

  /**
   * @param {URL} url
   * @param {string | undefined} token
   * @param {string} action What it is for, in the words of an error.
   * @param {AbortSignal} signal
   */
  static async open(url, token, action, signal) {
    const Native = globalThis.WebSocket ?? (await import("ws")).WebSocket;
    const socket = new Socket(new Native(url, token ? ["geminga", `bearer.${token}`] : []), action);
    try {
      return { socket, greeting: await unlessAborted(socket.#greeting.promise, signal) };
    } catch (error) {
      socket.drop("it was not wanted any more");
      throw error;
    }
  }

  /**
   * @param {WebSocket & { terminate?: () => void }} native
   * @param {string} action
   */
  constructor(native, action) {
    this.#native = native;
    this.#action = action;
    this.#timer = setTimeout(() => this.drop("the broker did not answer"), GREETING_TIMEOUT_MS);
    const { host } = new URL(native.url);
    native.onmessage = ({ data }) => this.#read(data);
    native.onclose = ({ reason }) => this.drop(reason || `the connection to ${host} was lost`);
    // Only Node says why.
    native.onerror = (event) =>
      this.drop(/** @type {{ message?: string }} */ (event).message || `the connection to ${host} failed`);
  }

  /** Gives the cause. */
  get ended() {
    return this.#ending.promise;
  }

  /**
   * What is sent in one task travels as one frame. Once the socket has ended, nothing is sent or answered.
   * @param {string} json An object with at least one field.
   * @param {(answer: Answer) => void} [onAnswer]
   */
  send(json, onAnswer) {
    if (this.#hasEnded) return;
    if (onAnswer) {
      const context = String(++this.#lastContext);
      this.#unanswered.set(context, onAnswer);
      json = `{"context":"${context}",${json.slice(1)}`;
    }
    if (this.#batchCharacters + json.length > BATCH_CHARACTERS_MAX) this.#flush();
    if (this.#batch.length === 0) afterThisTask(() => this.#flush());
    this.#batch.push(json);
    this.#batchCharacters += json.length + 1;
  }

  /** With the closing handshake, so that the broker does not count it as a consumer's crash. */
  async close() {
    if (this.#hasEnded) return;
    this.#flush();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.drop("the broker did not answer the close"), CLOSE_TIMEOUT_MS);
    this.#native.close(1000);
    await this.ended;
  }

  /** @param {string} reason */
  drop(reason) {
    this.#end(new ConnectionError(`Cannot ${this.#action}: ${reason}`, ADVICE));
  }

  /** @param {GemingaError} error */
  #end(error) {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    clearTimeout(this.#timer);
    this.#unanswered.clear();
    if (this.#native.terminate) this.#native.terminate();
    else this.#native.close();
    this.#greeting.reject(error);
    this.#ending.resolve(error);
  }

  #flush() {
    const batch = this.#batch;
    this.#batch = [];
    this.#batchCharacters = 0;
    if (batch.length > 0 && this.#native.readyState === this.#native.OPEN) this.#native.send(`[${batch.join(",")}]`);
  }

  /** @param {string} data */
  #read(data) {
    this.#silences = 0;
    let frames;
    try {
      frames = [JSON.parse(data)].flat();
    } catch {
      return this.drop("the server sent something other than JSON, so it is no Geminga broker");
    }
    for (const frame of frames) if (!this.#hasEnded) this.#take(frame ?? {});
  }

  /** @param {any} frame */
  #take(frame) {
    if (frame.context !== undefined) {
      this.#unanswered.get(frame.context)?.(frame);
      this.#unanswered.delete(frame.context);
    } else if (frame.messageId !== undefined) {
      this.onDelivery(frame);
    } else if (frame.type === "open") {
      this.#listen();
      this.#greeting.resolve(frame);
    } else if (frame.type === "refused") {
      this.#end(refusal(this.#action, frame.status, frame.reason));
    } else if (frame.errorMsg !== undefined) {
      // There is no telling which frame it answers, so all that are unanswered must be sent again.
      this.drop(frame.errorMsg);
    }
  }

  /** Browsers hide the broker's pings, so we ask something harmless. Any answer will do, even an error. */
  #listen() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      if (++this.#silences > 2) return this.drop("the broker has gone silent");
      if (this.#silences === 2) this.send('{"type":"isEndOfTopic"}', () => {});
      this.#listen();
    }, SILENCE_MS);
  }
}
