// Starts the console: finds out who is signed in, and then shows the page in the address.

import { apiEvents, forgetToken, hasStatus, onTokenChange, storedToken } from "./core/api.js";
import { h } from "./core/dom.js";
import { reasonOf } from "./core/format.js";
import { Session } from "./core/session.js";
import { failureView } from "./shell/failure.js";
import { showPages } from "./shell/navigation.js";
import { signInForm } from "./shell/signin.js";
import { closeDialogs } from "./ui/dialog.js";
import { clearToasts } from "./ui/toast.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
let life = new AbortController();

/** Ends all that the last session was doing. */
function endSession() {
  life.abort();
  life = new AbortController();
  closeDialogs();
  clearToasts();
  return life.signal;
}

/** The address is left as it is, so that signing in leads to the page that was asked for. @param {string} [why] */
function askForToken(why) {
  endSession();
  forgetToken();
  document.title = "Sign in · Geminga";
  app.replaceChildren(signInForm(start, why));
  app.querySelector("input")?.focus();
}

/**
 * As in Pulsar, 401 also answers a good token that lacks a right. Only asking who the caller is tells them apart.
 * @param {AbortSignal} signal
 */
function watchToken(signal) {
  const check = async () => {
    const failure = await Session.identify(storedToken()).then(
      () => null,
      (error) => error,
    );
    // Any other failure is the page's to report, which meets it too.
    if (hasStatus(failure, 401) && !signal.aborted) askForToken(reasonOf(failure));
    else watchToken(signal);
  };
  apiEvents.addEventListener("unauthorized", check, { signal, once: true });
}

async function start() {
  const signal = endSession();
  try {
    const session = await Session.open();
    if (signal.aborted) return;
    watchToken(signal);
    showPages(app, session, { signal, signOut: () => askForToken() });
  } catch (error) {
    if (signal.aborted) return;
    if (hasStatus(error, 401)) return askForToken(storedToken() ? reasonOf(error) : undefined);
    app.replaceChildren(h("main", { class: "gate" }, failureView(error, start).content));
  }
}

onTokenChange(start);
void start();
