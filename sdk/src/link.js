import { AuthError, ConnectionError, GemingaError, RefusedError, closed } from "./errors.js";
import { Socket } from "./socket.js";
import { sleep, unlessAborted } from "./waiting.js";

const FIRST_DELAY_MS = 100;
/** A socket that ends sooner counts as a failed attempt, or a broker that takes and drops it would get no rest. */
const STABLE_MS = 5000;

/**
 * @typedef {object} Status
 * @property {"connected" | "reconnecting" | "closed"} state
 * @property {"producer" | "consumer" | "reader"} kind
 * @property {string} topic The full name.
 * @property {GemingaError} [error] Why it is reconnecting, or why it has closed if nobody asked it to.
 */

/**
 * What a client shares with its links.
 * @typedef {object} Session
 * @property {URL} url With a slash at its end.
 * @property {import("./tokens.js").Tokens} tokens
 * @property {number} connectTimeoutMs
 * @property {number} maxReconnectDelayMs
 * @property {(status: Status) => void} onStatus
 * @property {Set<Role>} roles Those that are open.
 * @property {boolean} isClosed
 */

/**
 * What a link is for.
 * @typedef {object} Role
 * @property {Status["kind"]} kind
 * @property {import("./topic.js").Topic} topic
 * @property {string} [subscription]
 * @property {() => Record<string, string | number | boolean | undefined>} query Asked at each attempt.
 * @property {(socket: Socket, greeting: import("./socket.js").Greeting) => void} onOpen
 * @property {(error: GemingaError) => void} onDrop
 * @property {(error: GemingaError) => void} onEnd It will not open again.
 * @property {() => Promise<void>} close
 */

/** Keeps a role connected, and its token fresh. */
export class Link {
  #session;
  #role;
  #action;
  #stop = new AbortController();
  #failures = 0;
  /** @type {string | undefined} The one that the socket has. */
  #token;
  #isRefreshing = false;
  /** @type {Socket | undefined} None while it is away. */
  socket;
  /** @type {GemingaError | undefined} Why it is away. */
  trouble;

  /**
   * @param {Session} session
   * @param {Role} role
   */
  constructor(session, role) {
    this.#session = session;
    this.#role = role;
    this.#action = `${role.kind === "producer" ? "publish to" : "read"} ${role.topic.name}`;
  }

  async open() {
    const { roles, connectTimeoutMs, isClosed } = this.#session;
    if (isClosed) throw closed("client");
    roles.add(this.#role);
    const timer = setTimeout(() => {
      const silence = `Cannot ${this.#action}: the broker did not answer within ${connectTimeoutMs} ms`;
      this.#end(this.trouble ?? new ConnectionError(silence, "Check `url`, or raise `connectTimeoutMs`"));
    }, connectTimeoutMs);
    try {
      void this.#keep(await this.#connect((error) => error instanceof ConnectionError));
    } catch (error) {
      this.#end(error);
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async close() {
    const { socket } = this;
    this.#end(closed(this.#role.kind), false);
    await socket?.close();
  }

  /** @param {Socket} first */
  async #keep(first) {
    try {
      for (let socket = first; ; socket = await this.#connect(mayPass)) {
        const error = await this.#use(socket);
        this.socket = undefined;
        this.#role.onDrop(error);
        await this.#rest(error);
      }
    } catch (error) {
      this.#end(error);
    }
  }

  /** @param {Socket} socket */
  async #use(socket) {
    const since = performance.now();
    const stopWatching = this.#session.tokens.watch(() => this.#refresh());
    this.#refresh();
    const error = await unlessAborted(socket.ended, this.#stop.signal).finally(stopWatching);
    if (performance.now() - since > STABLE_MS) this.#failures = 0;
    return error;
  }

  /** @param {(error: GemingaError) => boolean} isWorthRetrying */
  async #connect(isWorthRetrying) {
    const { tokens } = this.#session;
    const { signal } = this.#stop;
    for (let hasRenewed = false; ; ) {
      try {
        this.#token = await unlessAborted(tokens.get(), signal);
        const { socket, greeting } = await Socket.open(this.#url(), this.#token, this.#action, signal);
        if (signal.aborted) await socket.close().then(() => signal.throwIfAborted());
        [this.socket, this.trouble, this.#isRefreshing] = [socket, undefined, false];
        this.#role.onOpen(socket, greeting);
        this.#report("connected");
        return socket;
      } catch (error) {
        if (signal.aborted || !(error instanceof GemingaError)) throw error;
        // The token may have been revoked, or have expired on the way, and a new one deserves its try.
        /** @type {boolean} */
        const wantsToken = error instanceof AuthError && error.status === 401 && tokens.canRenew && !hasRenewed;
        if (wantsToken) tokens.discard(this.#token);
        else if (isWorthRetrying(error)) await this.#rest(error);
        else throw error;
        hasRenewed = wantsToken;
      }
    }
  }

  /**
   * Half of the delay is random, so that the clients of a gateway that has stopped do not all return together.
   * @param {GemingaError} error
   */
  async #rest(error) {
    this.trouble = error;
    this.#report("reconnecting", error);
    const longest = Math.min(FIRST_DELAY_MS * 2 ** this.#failures++, this.#session.maxReconnectDelayMs);
    await sleep((longest * (1 + Math.random())) / 2, this.#stop.signal);
  }

  /** Hands the open socket the latest token. One for another role or narrowing needs a new socket. */
  #refresh() {
    const { socket } = this;
    const token = this.#session.tokens.latest;
    if (!socket || !token || token === this.#token || this.#isRefreshing) return;
    [this.#token, this.#isRefreshing] = [token, true];
    socket.send(JSON.stringify({ type: "refreshToken", token }), ({ result }) => {
      this.#isRefreshing = false;
      if (result === "ok") this.#refresh();
      else void socket.close();
    });
  }

  #url() {
    const { kind, topic, subscription, query } = this.#role;
    const last = subscription === undefined ? "" : `/${encodeURIComponent(subscription)}`;
    const url = new URL(`ws/v2/${kind}/${topic.path}${last}`, this.#session.url);
    url.protocol = url.protocol.replace("http", "ws");
    for (const [name, value] of Object.entries({ greeting: true, framing: "array", ...query() })) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    return url;
  }

  /**
   * @param {unknown} cause
   * @param {boolean} [isFailure]
   */
  #end(cause, isFailure = true) {
    if (this.#stop.signal.aborted) return;
    const error =
      cause instanceof GemingaError
        ? cause
        : new ConnectionError(`Cannot ${this.#action}: ${cause}`, "See this error's `cause`", cause);
    this.#stop.abort(error);
    this.socket = undefined;
    this.#session.roles.delete(this.#role);
    this.#role.onEnd(error);
    this.#report("closed", isFailure ? error : undefined);
  }

  /**
   * On a microtask of its own, a listener that throws shows as uncaught and cannot break the link.
   * @param {Status["state"]} state
   * @param {GemingaError} [error]
   */
  #report(state, error) {
    const { kind, topic } = this.#role;
    queueMicrotask(() => this.#session.onStatus({ state, kind, topic: topic.name, error }));
  }
}

/**
 * For a link that has been open. What is in its way (409) or over a limit (429) may be its own last socket, and a
 * token function may need the very network that is down.
 * @param {GemingaError} error
 */
function mayPass(error) {
  if (error instanceof RefusedError) return error.status === 409 || error.status === 429;
  return !(error instanceof AuthError) || error.status === undefined;
}
