// Payloads travel as base64, the one encoding in which any of them can share a frame with others.

/**
 * A string is sent as UTF-8, bytes as they are, and anything else as JSON.
 * @typedef {string | ArrayBuffer | ArrayBufferView | object | number | boolean | null} Payload
 */

/** Few enough to be one call's arguments. */
const PIECE_BYTES = 8192;
const encoder = new TextEncoder();
/** Node's is many times faster than `btoa` and `atob`. */
const NodeBuffer = /** @type {any} */ (globalThis).Buffer;

/**
 * @param {Payload} payload
 * @returns {Uint8Array}
 */
export function toBytes(payload) {
  if (typeof payload === "string") return encoder.encode(payload);
  if (ArrayBuffer.isView(payload)) return new Uint8Array(payload.buffer, payload.byteOffset, payload.byteLength);
  if (payload instanceof ArrayBuffer) return new Uint8Array(payload);
  // JSON would turn each of these into {}.
  const isOpaque = [Blob, Promise, Map, Set].some((kind) => payload instanceof kind);
  const json = isOpaque ? undefined : JSON.stringify(payload);
  if (json === undefined) {
    const given = Object.prototype.toString.call(payload).slice("[object ".length, -1);
    throw new TypeError(`A payload is a string, bytes, or a value that JSON can hold. Convert the ${given} first.`);
  }
  return encoder.encode(json);
}

/**
 * @param {Uint8Array} bytes
 * @returns {string}
 */
export function toBase64(bytes) {
  if (NodeBuffer) return NodeBuffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
  let characters = "";
  for (let start = 0; start < bytes.length; start += PIECE_BYTES) {
    characters += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + PIECE_BYTES));
  }
  return btoa(characters);
}

/** @param {string} text */
export function fromBase64(text) {
  // The copy leaves Node's pool, so that `.buffer` holds this payload and nothing else.
  if (NodeBuffer) return new Uint8Array(/** @type {Uint8Array} */ (NodeBuffer.from(text, "base64")));
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}
