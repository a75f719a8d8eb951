// Ways to wait.

/** @typedef {ReturnType<typeof setTimeout> | undefined} Timer */

/**
 * @template T
 * @typedef {{ promise: Promise<T>, resolve: (value: T) => void, reject: (error: unknown) => void }} Deferred
 */

/**
 * `Promise.withResolvers`, which Node 20 lacks.
 * @template T
 * @returns {Deferred<T>}
 */
export function deferred() {
  const it = /** @type {Deferred<T>} */ ({});
  it.promise = new Promise((resolve, reject) => Object.assign(it, { resolve, reject }));
  return it;
}

/** Lets callers wait for a state that its owner announces changes to. */
export class Changes {
  /** @type {Set<() => void>} */
  #waiting = new Set();

  announce() {
    for (const wake of this.#waiting) wake();
  }

  /**
   * Tries `attempt` now and after each change, until it gives something truthy or the time is up.
   * @template T
   * @param {() => T} attempt
   * @param {number} [timeoutMs]
   * @returns {Promise<T | undefined>}
   */
  until(attempt, timeoutMs) {
    const first = attempt();
    if (first) return Promise.resolve(first);
    return new Promise((resolve) => {
      /** @param {T} [outcome] */
      const finish = (outcome) => {
        this.#waiting.delete(wake);
        clearTimeout(timer);
        resolve(outcome);
      };
      const wake = () => {
        const outcome = attempt();
        if (outcome) finish(outcome);
      };
      const timer = timeoutMs === undefined ? undefined : setTimeout(finish, timeoutMs);
      this.#waiting.add(wake);
    });
  }
}

/**
 * Rejects with the signal's reason, if that comes first.
 * @template T
 * @param {Promise<T>} promise
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export function unlessAborted(promise, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/**
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 */
export async function sleep(milliseconds, signal) {
  /** @type {Timer} */
  let timer;
  try {
    await unlessAborted(new Promise((resolve) => (timer = setTimeout(resolve, milliseconds))), signal);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Runs the task once the current one and its promises are done. A timer would take a second in a hidden tab.
 * @param {() => void} task
 */
export function afterThisTask(task) {
  const { setImmediate } = /** @type {any} */ (globalThis);
  if (setImmediate) return void setImmediate(task);
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => {
    port1.close();
    task();
  };
  port2.postMessage(null);
}
