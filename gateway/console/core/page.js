// The life of one page: its query, and the polling that ends when it is left.

import { get, hasStatus, withQuery } from "./api.js";

/** @import { Session } from "./session.js" */

export const POLL_MS = 2000;
/** For what only an administrator changes. */
export const ON_CHANGE = Infinity;

/**
 * @typedef {object} Reporter
 * @property {(error: unknown) => void} gone What the page shows was deleted, or may no longer be seen.
 * @property {(error: unknown) => void} stale Its figures are old for this reason, or fresh again if it is null.
 */

/** Resolves early if the signal aborts. @param {number} millis @param {AbortSignal} signal */
export function sleep(millis, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve(null);
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : millis);
    signal.addEventListener("abort", wake);
  });
}

/** @param {string} link */
export const goTo = (link) => location.assign(link);

export class Page {
  #life = new AbortController();
  /** @type {(() => Promise<void>)[]} */
  #updates = [];
  /** @type {Map<unknown, unknown>} */
  #failures = new Map();
  #reporter;
  #path;

  /** @param {Session} session @param {string} hash @param {Reporter} reporter */
  constructor(session, hash, reporter) {
    const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(hash) ?? [];
    this.session = session;
    this.path = path.replace(/\/$/, "");
    this.query = new URLSearchParams(query);
    this.signal = this.#life.signal;
    this.#path = `#${path}`;
    this.#reporter = reporter;
  }

  leave() {
    this.#life.abort();
  }

  /** @param {string} path */
  get(path) {
    return get(path, this.signal);
  }

  /**
   * Puts these in the address, so that a link brings back the same view. It adds no step to the history.
   * @param {Record<string, string | number | boolean | null>} changes
   * @param {unknown} [state]
   */
  setQuery(changes, state = null) {
    if (this.signal.aborted) return;
    const address = withQuery(this.#path, { ...Object.fromEntries(this.query), ...changes });
    this.query = new URLSearchParams(address.slice(this.#path.length));
    history.replaceState(state, "", address);
  }

  /**
   * Shows data now, and again at each interval and each `refresh`. Only the first failure is thrown.
   * @template T
   * @param {() => Promise<T>} load
   * @param {(data: T) => void} show
   * @param {number} [interval]
   * @returns {Promise<() => Promise<void>>} Updates this data alone.
   */
  async live(load, show, interval = POLL_MS) {
    const first = await load();
    this.signal.throwIfAborted();
    show(first);
    let latest = 0;
    const update = async () => {
      const turn = ++latest;
      const isCurrent = () => turn === latest && !this.signal.aborted;
      try {
        const data = await load();
        if (!isCurrent()) return;
        show(data);
        this.#failures.delete(update);
      } catch (error) {
        if (!isCurrent()) return;
        if (hasStatus(error, 401, 403, 404)) return this.#reporter.gone(error);
        this.#failures.set(update, error);
      }
      this.#reporter.stale([...this.#failures.values()][0] ?? null);
    };
    this.#updates.push(update);
    void this.#poll(update, interval);
    return update;
  }

  /** @param {() => Promise<void>} update @param {number} interval */
  async #poll(update, interval) {
    for (;;) {
      await sleep(interval === ON_CHANGE ? POLL_MS : interval, this.signal);
      if (this.signal.aborted) return;
      if (!document.hidden && (interval !== ON_CHANGE || this.#failures.has(update))) await update();
    }
  }

  /** Calls back when the page is left. @param {() => void} listener */
  onLeave(listener) {
    if (this.signal.aborted) listener();
    else this.signal.addEventListener("abort", listener);
  }

  /** Call it after a change. */
  async refresh() {
    await Promise.all(this.#updates.map((update) => update()));
  }
}
