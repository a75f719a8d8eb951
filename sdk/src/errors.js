// Each message gives the cause, and then what to do about it.

/** The base of all errors but the `TypeError` that a bad argument gets. */
export class GemingaError extends Error {
  name = "GemingaError";
  /** For a send that failed: whether the topic may have the message all the same. */
  possiblyStored = false;

  /**
   * @param {string} what
   * @param {string} advice
   * @param {unknown} [cause]
   */
  constructor(what, advice, cause) {
    super(`${what}. ${advice}.`, cause === undefined ? {} : { cause });
    /** What happened, without the advice. */
    this.reason = what;
  }
}

/** The broker could not be reached, or could not serve. */
export class ConnectionError extends GemingaError {
  /** @readonly */
  name = "ConnectionError";
}

/** The broker said no, and would say so again. */
export class RefusedError extends GemingaError {
  /** @readonly */
  name = "RefusedError";
  /** @type {number | undefined} The HTTP status, if the refusal had one. */
  status;
}

/** There is no good token, or its role lacks the right. */
export class AuthError extends GemingaError {
  /** @readonly */
  name = "AuthError";
  /** @type {number | undefined} 401 or 403; none if the token function failed. */
  status;
}

/** A send got no receipt in time, or a request no reply. */
export class TimeoutError extends GemingaError {
  /** @readonly */
  name = "TimeoutError";
}

/** Too much is under way already. Nothing was sent. */
export class BackPressureError extends GemingaError {
  /** @readonly */
  name = "BackPressureError";
}

/** It was used after `close()`, or closed while in use. */
export class ClosedError extends GemingaError {
  /** @readonly */
  name = "ClosedError";
}

/** A message is damaged, or is not the text or the JSON that was asked for. */
export class PayloadError extends GemingaError {
  /** @readonly */
  name = "PayloadError";
}

/** @type {Record<number, string>} */
const ADVICE = {
  400: "Correct the name or the option",
  401: "Give the client a valid `token`, or a function that fetches one",
  403: "Have an admin of the tenant grant the right, or use another token",
  404: "Check the name, or have an admin create it",
  409: "Close what is in the way, or choose another name or subscription type",
  413: "Send less in one message, or raise the broker's --max-message-size",
  429: "Try again later, or have an admin raise the limit",
};

/**
 * @param {string} action
 * @param {number} status
 * @param {string} reason
 * @param {string} [advice]
 * @returns {GemingaError}
 */
export function refusal(action, status, reason, advice = ADVICE[status]) {
  const what = `Cannot ${action}: ${reason}`;
  if (status >= 500 && status !== 501 && !isTermination(reason)) {
    return new ConnectionError(what, "Try again, and look at the broker's log if it lasts");
  }
  const Kind = status === 401 || status === 403 ? AuthError : RefusedError;
  return Object.assign(new Kind(what, advice ?? "Use another topic, or ask an admin of this one"), { status });
}

/**
 * The protocol gives a terminated topic the status of a passing fault, as Pulsar's does, so only the words tell.
 * @param {string} reason
 */
export const isTermination = (reason) => / is terminated(, and takes no more messages)?$/.test(reason);

/** @param {string} what */
export const closed = (what) => new ClosedError(`The ${what} is closed`, "Open a new one");

/** @param {unknown} error */
export function reasonOf(error) {
  if (error instanceof GemingaError) return error.reason;
  return error instanceof Error ? error.message : String(error);
}
