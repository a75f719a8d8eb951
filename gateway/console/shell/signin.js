// Asks for a token, and keeps it once the broker has taken it.

import { storeToken } from "../core/api.js";
import { div, h, render } from "../core/dom.js";
import { reasonOf } from "../core/format.js";
import { Session } from "../core/session.js";
import { checkField, textField } from "../ui/fields.js";
import { command, notice } from "../ui/parts.js";

/** People paste it with quotes, line breaks or the header's first word. @param {string} text */
function tokenIn(text) {
  const token = text
    .replace(/^["']|["']$/g, "")
    .replace(/^Bearer\s/i, "")
    .replace(/\s/g, "");
  if (!/^[!-~]+$/.test(token)) throw new Error("that is not a token, which has three parts with dots between them");
  return token;
}

/** @param {() => unknown} onSignedIn @param {string} [why] The last token no longer works. */
export function signInForm(onSignedIn, why) {
  const token = textField("Token", { type: "password", required: true });
  const stays = checkField("Stay signed in", false, "Otherwise the token is forgotten when this tab closes.");
  const failure = h("div", { role: "alert" }, why && notice("warning", "You were signed out.", why));
  const form = h(
    "form",
    { class: "card sign-in" },
    h("img", { src: "/console/logo.svg", alt: "", width: 40, height: 40 }),
    div("", h("h1", {}, "Sign in to Geminga"), h("p", { class: "muted" }, location.host)),
    token.element,
    stays.element,
    failure,
    h("button", { class: "button primary" }, "Sign in"),
    div(
      "sign-in-help",
      h("p", { class: "muted" }, "Ask the broker’s operator for a token. With its secret key, you can make one:"),
      command("geminga token create --secret-key secret.key --subject admin --expires-in 8h"),
    ),
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    render(failure);
    try {
      const given = tokenIn(token.read());
      await Session.identify(given);
      storeToken(given, stays.read());
      onSignedIn();
    } catch (error) {
      render(failure, notice("bad", reasonOf(error)));
    }
  };
  return h("main", { class: "gate" }, form);
}
