// The SDK's whole public surface. Whatever else the sibling modules export is private.

export { Client } from "./client.js";
export {
  AuthError,
  BackPressureError,
  ClosedError,
  ConnectionError,
  GemingaError,
  PayloadError,
  RefusedError,
  TimeoutError,
} from "./errors.js";

/** @typedef {import("./client.js").ClientOptions} ClientOptions */
/** @typedef {import("./link.js").Status} Status */
/** @typedef {import("./payload.js").Payload} Payload */
/** @typedef {import("./producer.js").Producer} Producer */
/** @typedef {import("./producer.js").ProducerOptions} ProducerOptions */
/** @typedef {import("./producer.js").Receipt} Receipt */
/** @typedef {import("./publish.js").SendOptions} SendOptions */
/** @typedef {import("./consumer.js").Consumer} Consumer */
/** @typedef {import("./consumer.js").ConsumerOptions} ConsumerOptions */
/** @typedef {import("./reader.js").Reader} Reader */
/** @typedef {import("./reader.js").ReaderOptions} ReaderOptions */
/** @typedef {import("./message.js").Message} Message */
/** @typedef {import("./message.js").ConsumerMessage} ConsumerMessage */
/** @typedef {import("./message.js").ReaderMessage} ReaderMessage */
/** @typedef {import("./requester.js").Requester} Requester */
/** @typedef {import("./requester.js").RequestOptions} RequestOptions */
