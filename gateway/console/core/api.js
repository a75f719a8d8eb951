// Calls the broker's public API. The token travels in a header, and never in a URL.

const TOKEN_KEY = "geminga.token";
const READ_PATIENCE_MS = 20_000;

export class ApiError extends Error {
  /** @param {number} status 0 if the broker did not answer. @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {unknown} error @param {...number} statuses */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

export const storedToken = () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(TOKEN_KEY);
}

/** @param {string} token @param {boolean} outlastsTab */
export function storeToken(token, outlastsTab) {
  forgetToken();
  (outlastsTab ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

/** Calls back when another tab signs in or out for this whole browser. @param {() => void} listener */
export function onTokenChange(listener) {
  addEventListener("storage", ({ key }) => {
    if (key === TOKEN_KEY && !sessionStorage.getItem(TOKEN_KEY)) listener();
  });
}

/** Fires "unauthorized" when the stored token may have ended. */
export const apiEvents = new EventTarget();

/**
 * @typedef {object} Options
 * @property {unknown} [json]
 * @property {BodyInit} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {string | null} [token] In place of the stored one.
 */

/** @param {Response} response */
async function refusalOf(response) {
  // A proxy in front of the broker has error pages of its own.
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const reason = isJson ? (await response.json()).reason : null;
  return new ApiError(response.status, reason ?? `the server answered ${response.status} ${response.statusText}`);
}

/**
 * Gives a successful response, or throws an `ApiError`.
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 */
export async function request(method, path, options = {}) {
  const { json, signal, token = storedToken() } = options;
  const headers = new Headers(options.headers);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (json !== undefined) headers.set("Content-Type", "application/json");
  const body = json === undefined ? options.body : JSON.stringify(json);
  let response;
  try {
    response = await fetch(path, { method, headers, body, signal, cache: "no-store" });
  } catch (error) {
    if (signal?.aborted && signal.reason.name !== "TimeoutError") throw error;
    const outcome = method === "GET" ? "" : ", so the change may or may not have been made";
    throw new ApiError(0, `the broker did not answer${outcome}`);
  }
  if (response.ok) return response;
  if (response.status === 401 && options.token === undefined) apiEvents.dispatchEvent(new Event("unauthorized"));
  throw await refusalOf(response);
}

/**
 * Gives the answer's JSON, or null if it has no body.
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function call(method, path, options) {
  const text = await (await request(method, path, options)).text();
  return text ? JSON.parse(text) : null;
}

/** @param {string} path @param {AbortSignal} [signal] */
export function get(path, signal) {
  const timeout = AbortSignal.timeout(READ_PATIENCE_MS);
  return call("GET", path, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout });
}

/**
 * Gives null for what does not exist.
 * @template T
 * @param {Promise<T>} answer
 */
export async function ifFound(answer) {
  try {
    return await answer;
  } catch (error) {
    if (hasStatus(error, 404)) return null;
    throw error;
  }
}

/**
 * Leaves out what is empty.
 * @param {string} path
 * @param {Record<string, string | number | boolean | null | undefined>} parameters
 */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return query ? `${path}?${query}` : path;
}
