// The little of Pulsar's protobuf that the API leaves to its clients: message ids, and the members of a batch.

/**
 * @typedef {object} Message
 * @property {string} id As ledger:entry, with the partition and the place in its batch if it has them.
 * @property {Uint8Array<ArrayBuffer>} payload
 * @property {Record<string, string>} properties
 * @property {number} [publishTime]
 * @property {number} [eventTime]
 * @property {string} [key]
 * @property {string} [producerName]
 * @property {string} [note] Why the payload is not the message as its producer wrote it.
 * @property {string} [error] Why it has no payload.
 */

export const ENCRYPTED = "Encrypted by its producer. This is the ciphertext.";

const VARINT = 0;
const DELIMITED = 2;
const ID = { ledger: 1, entry: 2, partition: 3, batchIndex: 4 };
const MEMBER = { property: 1, key: 2, payloadSize: 3, eventTime: 5 };
const PROPERTY = { name: 1, value: 2 };

const decoder = new TextDecoder();

/** @param {Uint8Array} bytes */
function decode(bytes) {
  /** @type {Map<number, bigint>} */
  const numbers = new Map();
  /** @type {Map<number, Uint8Array[]>} */
  const parts = new Map();
  let offset = 0;
  const varint = () => {
    let value = 0n;
    for (let shift = 0n; offset < bytes.length && shift < 70n; shift += 7n) {
      const byte = bytes[offset++];
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw new RangeError("a number has no end");
  };
  while (offset < bytes.length) {
    const tag = Number(varint());
    const value = varint();
    if ((tag & 7) === VARINT) {
      numbers.set(tag >> 3, BigInt.asIntN(64, value));
    } else if ((tag & 7) === DELIMITED) {
      const list = parts.get(tag >> 3) ?? [];
      list.push(bytes.subarray(offset, (offset += Number(value))));
      parts.set(tag >> 3, list);
    } else {
      throw new RangeError("a field is of an unknown kind");
    }
  }
  const text = (/** @type {number} */ field) => parts.get(field)?.map((part) => decoder.decode(part))[0];
  return { numbers, parts, text };
}

/** @param {string} text */
export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

/** In Pulsar's notation. @param {string} id In base64. */
export function readableId(id) {
  const { numbers } = decode(fromBase64(id));
  const parts = Object.values(ID).map((field) => numbers.get(field) ?? -1n);
  while (parts.length > 2 && parts.at(-1) === -1n) parts.pop();
  return parts.join(":");
}

/**
 * @param {Message} entry A batch: each member is its metadata's length, its metadata and its payload.
 * @param {number} count How many members to take.
 * @param {number} partition -1 if the topic has none.
 * @returns {Message[]} Throws a RangeError if the batch is malformed.
 */
export function membersOf(entry, count, partition) {
  const { payload } = entry;
  const view = new DataView(payload.buffer, payload.byteOffset, payload.length);
  const position = entry.id.split(":").slice(0, 2).join(":");
  let offset = 0;
  return Array.from({ length: count }, (_, index) => {
    const start = offset + 4 + view.getUint32(offset);
    const { numbers, parts, text } = decode(payload.subarray(offset + 4, start));
    offset = start + Number(numbers.get(MEMBER.payloadSize) ?? 0n);
    if (offset < start || offset > payload.length) throw new RangeError("a message is longer than its batch");
    const pairs = (parts.get(MEMBER.property) ?? []).map(decode);
    return {
      ...entry,
      id: `${position}:${partition}:${index}`,
      payload: payload.slice(start, offset),
      key: text(MEMBER.key),
      eventTime: Number(numbers.get(MEMBER.eventTime) ?? 0n) || undefined,
      properties: Object.fromEntries(pairs.map((pair) => [pair.text(PROPERTY.name), pair.text(PROPERTY.value) ?? ""])),
    };
  });
}
