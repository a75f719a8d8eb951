// What a function sees: its input, its context and `console`. The host checks every limit, so nothing rests on this.

/**
 * @typedef {object} Host
 * @property {(text: string, isBase64: boolean) => void} giveBack
 * @property {(topic: string, text: string, isBase64: boolean, key: string | undefined,
 *   properties: Record<string, string>, delay: number | undefined) => void} publish
 * @property {(key: string) => [string | undefined, number]} read
 * @property {(key: string, clears: boolean, text: string | undefined, added: number | undefined) => void} change
 * @property {(line: string) => void} log
 */

/** @param {boolean} holds @param {string} reason */
function check(holds, reason) {
  if (!holds) throw new TypeError(reason);
}

/** Half a surrogate pair has no UTF-8. @param {unknown} value @returns {string} */
const textOf = (value) => /** @type {any} */ (String(value)).toWellFormed();

/** @param {any} value @returns {[text: string, isBase64: boolean]} */
function payloadOf(value) {
  if (typeof value === "string") return [textOf(value), false];
  if (value instanceof ArrayBuffer) return payloadOf(new Uint8Array(value));
  if (ArrayBuffer.isView(value)) {
    return [/** @type {any} */ (new Uint8Array(value.buffer, value.byteOffset, value.byteLength)).toBase64(), true];
  }
  const json = JSON.stringify(value);
  check(json !== undefined, "a payload is a string, bytes, or a value that JSON can hold");
  return [json, false];
}

/** @param {unknown} value */
function shown(value) {
  if (typeof value !== "object" || value instanceof Error) return textOf(value);
  try {
    return JSON.stringify(value);
  } catch {
    return textOf(value);
  }
}

/** @param {Host} host @param {string} settings */
export default function prepare(host, settings) {
  const { name, instance, config, inputType } = JSON.parse(settings);
  /** @param {string} level */
  const logger =
    (level) =>
    (/** @type {unknown[]} */ ...values) =>
      host.log(level + values.map(shown).join(" "));
  const log = logger("");
  Object.assign(globalThis, {
    console: { log, info: log, debug: log, warn: logger("warning: "), error: logger("error: ") },
  });

  /** @param {string | undefined} ownKey */
  const publisher =
    (ownKey) =>
    /**
     * @param {string} topic
     * @param {unknown} value
     * @param {{key?: unknown, properties?: object, deliverAfterMs?: number}} [options]
     */
    (topic, value, { key = ownKey, properties = {}, deliverAfterMs, ...unknown } = {}) => {
      check(typeof topic === "string", "a topic's name is a string");
      check(Object.keys(unknown).length === 0, "the options of publish are key, properties and deliverAfterMs");
      check((deliverAfterMs ?? 0) >= 0 && (deliverAfterMs ?? 0) < 2 ** 53, "deliverAfterMs is a finite number from 0 up");
      const texts = Object.fromEntries(Object.entries(properties).map((pair) => pair.map(textOf)));
      const keyText = key === undefined || key === null ? undefined : textOf(key);
      host.publish(topic, ...payloadOf(value), keyText, texts, deliverAfterMs);
    };

  /** @param {unknown} key */
  function keyOf(key) {
    check(typeof key === "string" || typeof key === "number", "a key of the state is a string or a number");
    return textOf(key);
  }
  const shared = {
    name,
    instance,
    config,
    log,
    getState: (/** @type {unknown} */ key) => host.read(keyOf(key))[0],
    getCounter: (/** @type {unknown} */ key) => host.read(keyOf(key))[1],
    deleteState: (/** @type {unknown} */ key) => host.change(keyOf(key), true, undefined, undefined),
    /** @param {unknown} key @param {unknown} text */
    putState(key, text) {
      check(typeof text === "string", "state is a string; use JSON.stringify for other values");
      host.change(keyOf(key), false, textOf(text), undefined);
    },
    /** @param {unknown} key */
    incrCounter(key, amount = 1) {
      check(Number.isSafeInteger(amount), "a counter changes by a whole number");
      host.change(keyOf(key), false, undefined, amount);
    },
  };

  /** @param {unknown} output */
  function finish(output) {
    if (output !== undefined && output !== null) host.giveBack(...payloadOf(output));
  }

  return (/** @type {(input: unknown, context: object) => unknown} */ handler) => {
    check(typeof handler === "function", "the module must `export default` a function");
    /**
     * @param {any} payload
     * @param {string} messageId
     * @param {string} topic
     * @param {string | undefined} key
     * @param {Record<string, string>} properties
     * @param {string} publishTime
     * @param {string | undefined} eventTime
     */
    return (payload, messageId, topic, key, properties, publishTime, eventTime) => {
      const publish = publisher(key);
      const context = { __proto__: shared, messageId, topic, key, properties, publishTime, eventTime, publish };
      const output = handler(inputType === "json" ? JSON.parse(payload) : payload, context);
      return output instanceof Promise ? output.then(finish) : finish(output);
    };
  };
}
