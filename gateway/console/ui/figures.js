// Figures that take a request for each row of a table. Only the rows in view are asked for, a few at a time.

import { h, span } from "../core/dom.js";
import { NOTHING, count, reasonOf } from "../core/format.js";
import { sleep } from "../core/page.js";

/** @import { Page } from "../core/page.js" */
/** @import { Column } from "./table.js" */

const AT_ONCE = 3;
const REFRESH_MS = 5000;
/** Rows that only pass by, while someone types or turns pages, cost no request. */
const SETTLE_MS = 250;

/** @template R, F */
export class RowFigures {
  /** @type {Map<string, {figures?: F, failure?: string}>} */
  #known = new Map();
  /** @type {string[]} */
  #keys = [];
  #round = new AbortController();
  #options;

  /**
   * @param {Page} page
   * @param {{key: (row: R) => string, load: (row: R) => Promise<F>, onChange: () => void}} options
   */
  constructor(page, options) {
    this.#options = options;
    page.onLeave(() => this.#round.abort());
  }

  /** @param {R[]} rows Those in view. */
  follow(rows) {
    const keys = rows.map(this.#options.key);
    if (keys.length === this.#keys.length && keys.every((key, index) => key === this.#keys[index])) return;
    this.#keys = keys;
    for (const key of this.#known.keys()) if (!keys.includes(key)) this.#known.delete(key);
    this.#round.abort();
    this.#round = new AbortController();
    void this.#poll(rows, this.#round.signal);
  }

  /** @param {R[]} rows @param {AbortSignal} signal */
  async #poll(rows, signal) {
    for (await sleep(SETTLE_MS, signal); !signal.aborted; await sleep(REFRESH_MS, signal)) {
      if (document.hidden && this.#known.size > 0) continue;
      const waiting = [...rows];
      const work = async () => {
        for (let row = waiting.shift(); row && !signal.aborted; row = waiting.shift()) await this.#load(row, signal);
      };
      await Promise.all(Array.from({ length: AT_ONCE }, work));
    }
  }

  /** @param {R} row @param {AbortSignal} signal */
  async #load(row, signal) {
    const { key, load, onChange } = this.#options;
    const outcome = await load(row).then(
      (figures) => ({ figures }),
      (error) => ({ failure: reasonOf(error) }),
    );
    if (signal.aborted) return;
    this.#known.set(key(row), outcome);
    onChange();
  }

  /**
   * @param {string} title
   * @param {(figures: F) => number | undefined} pick
   * @param {(value: number) => string} [format]
   * @returns {Column<R>}
   */
  column(title, pick, format = count) {
    const cell = (/** @type {R} */ row) => {
      const known = this.#known.get(this.#options.key(row));
      if (!known) return span("pending", span("unseen", "Loading"));
      if (known.figures === undefined) return h("span", { class: "muted", title: known.failure }, "Unknown");
      const value = pick(known.figures);
      return span(value ? "" : "muted", value === undefined ? NOTHING : format(value));
    };
    return { title, kind: "number", cell };
  }
}
