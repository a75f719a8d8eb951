// Publishes one message, typed or from a file.

import { call, withQuery } from "../../core/api.js";
import { TIME_UNITS } from "../../core/format.js";
import { readableId } from "../../messages/wire.js";
import { ask } from "../../ui/dialog.js";
import { fileField, quantityField, selectField, textArea, textField, when } from "../../ui/fields.js";

/** @import { TopicSubject } from "./index.js" */

/** @param {string} text One `name=value` on each line. */
function propertiesOf(text) {
  const pairs = text.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const at = line.indexOf("=");
    if (!line.slice(0, Math.max(at, 0)).trim())
      throw new Error(`line ${index + 1} of the properties is not name=value`);
    return [[line.slice(0, at).trim(), line.slice(at + 1).trim()]];
  });
  return pairs.length > 0 ? JSON.stringify(Object.fromEntries(pairs)) : null;
}

/** @param {TopicSubject} subject */
export function publish({ page, topic }) {
  const source = selectField("Content", [
    ["text", "Text or JSON"],
    ["file", "A file"],
  ]);
  const text = when(() => source.read() === "text", textArea("Payload", { rows: 6, isFocused: true }));
  const file = when(() => source.read() === "file", fileField("File"));
  const key = textField("Key", { placeholder: "None", keepsSpaces: true });
  const properties = textArea("Properties", {
    rows: 2,
    placeholder: "region=eu",
    help: "One name=value on each line.",
  });
  const delay = quantityField("Delay", null, TIME_UNITS, { placeholder: "None" });
  return ask({
    title: "Publish a message",
    fields: [source, text, file, key, properties, topic.isPersistent && delay],
    verb: "Publish",
    page,
    async run() {
      const deliverAfterMs = (delay.read() ?? 0) * 1000 || null;
      const query = { key: key.read(), properties: propertiesOf(properties.read()), deliverAfterMs };
      const body = source.read() === "file" ? file.read() : text.read();
      const { messageId } = await call("POST", withQuery(`${topic.api}/messages`, query), { body });
      return topic.isPersistent ? `Published as ${readableId(messageId)}.` : "Published.";
    },
  });
}
