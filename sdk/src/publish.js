// Turns a payload and its options into a producer's frame.

import { refusal } from "./errors.js";
import { BOOLEAN, DATE, NAMES, PROPERTIES, TEXT, checkOptions, integer } from "./options.js";
import { toBase64, toBytes } from "./payload.js";

/** The broker takes less. This only keeps out what it would close the socket for, again and again. */
const METADATA_CHARACTERS_MAX = 80 << 10;

/**
 * @typedef {object} SendOptions
 * @property {string} [key] Chooses the partition, and the `Key_Shared` consumer.
 * @property {string} [orderingKey] Takes the place of `key` for `Key_Shared`.
 * @property {Record<string, string>} [properties] Filters can test them.
 * @property {Date} [eventTime]
 * @property {number} [delayMs] Holds the message back for this long after the broker has got it.
 * @property {Date} [deliverAt] Holds it back until then.
 * @property {number} [partition]
 * @property {number} [sequenceId] A rising number from your own data. With the producer's `name`, it keeps a program
 *   that starts again from storing a message twice.
 * @property {string[]} [replicationClusters] The only other clusters that get it, of those that the topic has.
 * @property {boolean} [disableReplication] Keeps it in this cluster.
 */

export const SEND_RULES = {
  key: TEXT,
  orderingKey: TEXT,
  properties: PROPERTIES,
  eventTime: DATE,
  delayMs: integer(0),
  deliverAt: DATE,
  partition: integer(0, 1023),
  sequenceId: integer(0),
  replicationClusters: NAMES,
  disableReplication: BOOLEAN,
};

/**
 * The frame has no `sequenceId` yet.
 * @param {import("./payload.js").Payload} payload
 * @param {SendOptions} options
 * @param {number} bytesMax
 */
export function publishFrame(payload, options, bytesMax) {
  checkOptions(options, SEND_RULES);
  const { key, orderingKey, properties, eventTime, delayMs, deliverAt, partition } = options;
  if (delayMs !== undefined && deliverAt) throw new TypeError("Give `delayMs` or `deliverAt`, not both.");
  const bytes = toBytes(payload);
  if (bytes.length > bytesMax) {
    throw refusal("send the message", 413, `it has ${bytes.length} bytes, and the broker takes ${bytesMax}`);
  }
  const delay = { deliverAfterMs: delayMs, deliverAt: deliverAt?.getTime() };
  const reach = { replicationClusters: options.replicationClusters, disableReplication: options.disableReplication };
  const metadata = JSON.stringify({ key, orderingKey, properties, eventTime, partition, ...delay, ...reach });
  if (metadata.length > METADATA_CHARACTERS_MAX) {
    throw refusal("send the message", 413, "its keys and properties take over 64 KiB", "Move some into the payload");
  }
  return `{"payload":"${toBase64(bytes)}"${metadata === "{}" ? "}" : `,${metadata.slice(1)}`}`;
}
