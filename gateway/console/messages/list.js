// The rows of a tail. It holds a bounded number, and adds them in batches, so that a busy topic cannot stall the page.

import { div } from "../core/dom.js";
import { messageRow } from "./row.js";
import { messageOf } from "./stream.js";

export const ROWS_MAX = 200;

const CHARACTERS_MAX = 32 << 20;
const BATCH_MS = 100;

export class MessageList {
  element = div("messages");
  /** @type {{data: string, row?: HTMLElement}[]} The oldest is first. */
  #kept = [];
  #characters = 0;
  #timer = 0;
  #onChange;
  isNewestFirst = true;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  get length() {
    return this.#kept.length;
  }

  /** @param {string} data An event of the stream, which is parsed only if it lasts until it is shown. */
  add(data) {
    this.#kept.push({ data });
    this.#characters += data.length;
    while (this.length > ROWS_MAX || (this.#characters > CHARACTERS_MAX && this.length > 1)) this.#dropOldest();
    if (!this.#timer) this.#flushSoon();
  }

  clear() {
    while (this.length > 0) this.#dropOldest();
    this.#onChange();
  }

  #dropOldest() {
    const [{ data, row }] = this.#kept.splice(0, 1);
    this.#characters -= data.length;
    row?.remove();
  }

  /** Rows must not move under a pressed button, or the click would miss. */
  #flushSoon() {
    this.#timer = setTimeout(() => (this.element.matches(":active") ? this.#flushSoon() : this.#flush()), BATCH_MS);
  }

  #flush() {
    this.#timer = 0;
    const rows = this.#kept.filter((it) => !it.row).map((it) => (it.row = messageRow(messageOf(it.data))));
    if (this.isNewestFirst) this.element.prepend(...rows.reverse());
    else this.element.append(...rows);
    this.#onChange();
  }
}
