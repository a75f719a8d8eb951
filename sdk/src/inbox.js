import { ClosedError } from "./errors.js";
import { MILLISECONDS, checkOptions, integer } from "./options.js";
import { Changes } from "./waiting.js";

/** How much of the size that is expected of a message remains after a smaller one. */
const SIZE_MEMORY = 0.875;

export const PREFETCH_RULES = { prefetch: integer(0, 1000), prefetchBytes: integer(1) };

/** @typedef {import("./message.js").Delivery} Delivery */

/**
 * The messages that have arrived and wait for the application. The broker sends only against permits, and those count
 * messages. So to bound bytes, each permit is priced at the size of the largest recent message.
 * @template T
 */
export class Inbox {
  #countMax;
  #bytesMax;
  #present;
  /** @type {{ delivery: Delivery, bytes: number }[]} */
  #waiting = [];
  #bytes = 0;
  #expectedBytes = 0;
  #permits = 0;
  #takers = 0;
  #changes = new Changes();
  /** @type {import("./socket.js").Socket | undefined} */
  #socket;
  /** @type {Error | undefined} */
  #end;

  /**
   * @param {{ prefetch?: number, prefetchBytes?: number }} options
   * @param {(delivery: Delivery) => T} present Called as a message is handed over.
   */
  constructor({ prefetch = 100, prefetchBytes = 8 << 20 }, present) {
    this.#countMax = prefetch;
    this.#bytesMax = prefetchBytes;
    this.#present = present;
  }

  /**
   * @param {import("./socket.js").Socket} socket
   * @param {number} payloadBytesMax
   * @param {(delivery: Delivery) => boolean} isNew
   */
  attach(socket, payloadBytesMax, isNew) {
    [this.#socket, this.#permits] = [socket, 0];
    this.#expectedBytes ||= payloadBytesMax;
    socket.onDelivery = (delivery) => {
      const bytes = sizeOf(delivery);
      this.#permits--;
      this.#expectedBytes = Math.max(bytes, this.#expectedBytes * SIZE_MEMORY, 1);
      if (!this.#end && isNew(delivery)) {
        this.#waiting.push({ delivery, bytes });
        this.#bytes += bytes;
        this.#changes.announce();
      }
      this.#askForMore();
    };
    this.#askForMore();
  }

  clear() {
    [this.#waiting, this.#bytes] = [[], 0];
  }

  /** @param {Error} error */
  end(error) {
    this.#end ??= error;
    this.clear();
    this.#changes.announce();
  }

  /** @param {{ timeoutMs?: number }} options */
  async receive(options) {
    checkOptions(options, { timeoutMs: MILLISECONDS });
    return this.#take(options.timeoutMs);
  }

  /**
   * @param {() => Promise<void>} close
   * @returns {AsyncGenerator<T, void, undefined>}
   */
  async *iterate(close) {
    try {
      for (;;) yield /** @type {T} */ (await this.#take());
    } catch (error) {
      if (!(error instanceof ClosedError)) throw error;
    } finally {
      await close();
    }
  }

  /** @param {number} [timeoutMs] */
  async #take(timeoutMs) {
    this.#takers++;
    const taken = this.#changes.until(() => this.#end ?? this.#shift(), timeoutMs);
    this.#askForMore();
    const outcome = await taken;
    if (outcome === undefined) this.#takers--;
    if (outcome instanceof Error) throw outcome;
    return outcome;
  }

  #shift() {
    const first = this.#waiting.shift();
    if (!first) return undefined;
    this.#takers--;
    this.#bytes -= first.bytes;
    return this.#present(first.delivery);
  }

  /** Waits until half are used, to send fewer frames. Whoever waits for a message may have one, whatever its size. */
  #askForMore() {
    const affordable = Math.floor((this.#bytesMax - this.#bytes) / this.#expectedBytes);
    const room = Math.min(this.#countMax - this.#waiting.length, affordable);
    const more = Math.max(room, Math.min(this.#takers, 1)) - this.#permits;
    if (this.#end || !this.#socket || more <= 0 || more < this.#permits + this.#waiting.length) return;
    this.#permits += more;
    this.#socket.send(`{"type":"permit","permitMessages":${more}}`);
  }
}

/** @param {Delivery} delivery */
function sizeOf({ payload = "", key = "", orderingKey = "", bookmark = "", properties = {} }) {
  let bytes = payload.length + key.length + orderingKey.length + bookmark.length;
  for (const name in properties) bytes += name.length + properties[name].length;
  return bytes;
}
