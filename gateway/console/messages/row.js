// One message in a list: a line that opens to its payload and metadata.

import { div, h, span } from "../core/dom.js";
import { NOTHING, bytes, dateTime, moment, sentence } from "../core/format.js";
import { icon } from "../ui/icons.js";
import { badge, button, facts, muted, name, notice } from "../ui/parts.js";
import { copy } from "../ui/toast.js";
import { presentation, preview } from "./payload.js";

/** @import { Message } from "./wire.js" */

/** @param {Message} message */
function download({ id, payload }) {
  const href = URL.createObjectURL(new Blob([payload], { type: "application/octet-stream" }));
  h("a", { href, download: `message-${id.replaceAll(":", "_")}.bin` }).click();
  URL.revokeObjectURL(href);
}

/** @param {Message} message */
function payloadView(message) {
  const { payload } = message;
  const { kind, text, shownBytes } = presentation(payload);
  const copyText = () => copy(new TextDecoder("utf-8", { ignoreBOM: true }).decode(payload), "the payload");
  const head = div(
    "payload-head",
    badge(kind),
    muted(
      shownBytes < payload.length ? `The first ${bytes(shownBytes)} of ${bytes(payload.length)}` : bytes(shownBytes),
    ),
    div(
      "actions",
      kind !== "Binary" && button("Copy", copyText, { kind: "quiet", icon: "copy" }),
      button("Download", () => download(message), { kind: "quiet", icon: "down" }),
    ),
  );
  return div("payload", head, h("pre", { class: kind === "Binary" && "hex", tabindex: 0 }, text));
}

/** @param {Message} message */
function details(message) {
  const { id, key, publishTime, eventTime, producerName, properties, note, error } = message;
  const pairs = Object.entries(properties);
  const metadata = div(
    "metadata",
    facts([
      ["Id", h("code", {}, id)],
      publishTime !== undefined && ["Published", dateTime(publishTime)],
      eventTime !== undefined && ["Event time", dateTime(eventTime)],
      key !== undefined && ["Key", name(key)],
      producerName !== undefined && ["Producer", name(producerName)],
    ]),
    pairs.length > 0 && [h("h3", {}, "Properties"), facts(pairs.map(([label, value]) => [name(label), name(value)]))],
  );
  const content = error ? notice("bad", "This message cannot be read.", sentence(error)) : payloadView(message);
  return div("message-details", div("stack", note && notice("info", note), content), metadata);
}

/** @param {Message} message */
export function messageRow(message) {
  const { payload, publishTime, key, error } = message;
  const summary = h(
    "summary",
    {},
    icon("right"),
    span("message-time", publishTime ? moment(publishTime) : NOTHING),
    key !== undefined && span("badge info message-key", name(key)),
    span("message-text", error ? badge("Unreadable", "bad") : payload.length ? name(preview(payload)) : muted("Empty")),
    span("message-size", bytes(payload.length)),
  );
  const row = h("details", { class: "message" }, summary);
  row.addEventListener("toggle", () => row.append(details(message)), { once: true });
  return row;
}
