import { AuthError, reasonOf } from "./errors.js";
import { fromBase64 } from "./payload.js";
import { unlessAborted } from "./waiting.js";

const FETCH_TIMEOUT_MS = 10_000;
const RENEWAL_MS_MIN = 250;
const RENEWAL_MS_MAX = 24 * 3600_000;
/** For a token that has expired by our clock, and yet is taken: so our clock is wrong. */
const SKEWED_RENEWAL_MS = 30_000;

/** Holds the one token that all of a client's sockets share, and replaces it before it expires. */
export class Tokens {
  #source;
  /** @type {string | undefined} */
  #token;
  /** @type {Promise<string> | undefined} */
  #fetching;
  /** @type {Set<() => void>} */
  #watchers = new Set();
  /** @type {import("./waiting.js").Timer} */
  #timer;

  /** @param {string | (() => string | Promise<string>) | undefined} source */
  constructor(source) {
    this.#source = source;
    if (typeof source === "string") this.#token = checked(source);
  }

  get canRenew() {
    return typeof this.#source === "function";
  }

  /** The latest that there is, which may have expired. */
  get latest() {
    return this.#token;
  }

  async get() {
    if (!this.canRenew || (this.#token && millisecondsLeft(this.#token) > 0)) return this.#token;
    return this.#fetch();
  }

  /** @param {string | undefined} token One that the broker has refused. */
  discard(token) {
    if (this.canRenew && token === this.#token) this.#token = undefined;
  }

  /**
   * Tokens are renewed only while someone watches, so that an idle client lets its process end.
   * @param {() => void} onRenewal
   * @returns {() => void} Stops watching.
   */
  watch(onRenewal) {
    this.#watchers.add(onRenewal);
    if (this.#watchers.size === 1) this.#schedule();
    return () => {
      this.#watchers.delete(onRenewal);
      if (this.#watchers.size === 0) clearTimeout(this.#timer);
    };
  }

  #fetch() {
    return (this.#fetching ??= this.#ask().finally(() => {
      this.#fetching = undefined;
      this.#schedule();
    }));
  }

  async #ask() {
    const source = /** @type {() => string | Promise<string>} */ (this.#source);
    try {
      this.#token = checked(await unlessAborted(Promise.resolve(source()), AbortSignal.timeout(FETCH_TIMEOUT_MS)));
    } catch (cause) {
      throw new AuthError(`The token function failed: ${reasonOf(cause)}`, "It must give a JWT within 10 s", cause);
    }
    for (const watcher of this.#watchers) watcher();
    return this.#token;
  }

  /** At half of the time that is left, so that a function that fails is tried several times more. */
  #schedule() {
    clearTimeout(this.#timer);
    if (!this.canRenew || !this.#token || this.#watchers.size === 0) return;
    const left = millisecondsLeft(this.#token);
    if (left === Infinity) return;
    const delay = left > 0 ? Math.min(Math.max(left / 2, RENEWAL_MS_MIN), RENEWAL_MS_MAX) : SKEWED_RENEWAL_MS;
    // The old token still holds. If the failure outlasts it, the reconnect reports it.
    this.#timer = setTimeout(() => this.#fetch().catch(() => {}), delay);
  }
}

/**
 * One that is read from a file may have a byte-order mark or a line break, and `trim` takes both.
 * @param {unknown} token
 */
function checked(token) {
  const trimmed = typeof token === "string" ? token.trim() : "";
  if (/^[\w.-]+$/.test(trimmed)) return trimmed;
  throw new TypeError('A token is a string that holds a JWT alone, without "Bearer" or quotes.');
}

/** @param {string} token */
function millisecondsLeft(token) {
  try {
    const claims = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    const { exp, iat } = JSON.parse(new TextDecoder().decode(fromBase64(claims)));
    if (typeof exp !== "number") return Infinity;
    // Its whole life is a bound that holds even if our clock is behind.
    return exp * 1000 - Math.max(Date.now(), typeof iat === "number" ? iat * 1000 : 0);
  } catch {
    // It is for the broker to say what is wrong with it.
    return Infinity;
  }
}
