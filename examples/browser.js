// Publishes to a topic and shows its messages, with nothing but the browser's WebSocket.
"use strict";

/** @typedef {{ result?: string, errorMsg?: string, messageId?: string, payload?: string }} Frame */

const SHOWN_MAX = 1000;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no #${id}`);
  return found;
}

const field = (/** @type {string} */ id) => element(id, HTMLInputElement);
const controls = element("controls", HTMLFieldSetElement);
const messages = element("messages", HTMLElement);
const problem = element("problem", HTMLElement);

/** @type {WebSocket | undefined} */
let producer;
let connection = new AbortController();
let counts = { stored: 0, received: 0 };

/**
 * @param {"producer" | "reader"} role
 * @param {Record<string, string>} query
 * @param {(frame: Frame, socket: WebSocket) => void} onFrame
 */
function openSocket(role, query, onFrame) {
  const topic = field("topic").value.split("/").map(encodeURIComponent).join("/");
  const url = new URL(`/ws/v2/${role}/persistent/${topic}`, field("broker").value);
  url.search = new URLSearchParams({ ...query, payloadEncoding: "text" }).toString();
  // A page cannot set headers, and a subprotocol keeps the token out of URLs and so out of logs.
  const token = field("token").value.trim();
  const socket = new WebSocket(url, token ? ["geminga", `bearer.${token}`] : []);

  socket.onmessage = ({ data }) => {
    onFrame(JSON.parse(data), socket);
    element("counts", HTMLElement).textContent = `${counts.stored} stored, ${counts.received} received`;
  };
  socket.onclose = ({ reason }) => {
    if (role === "producer") controls.disabled = true;
    // A browser does not tell a page why a handshake was refused.
    problem.textContent = `The ${role} is closed: ${reason || "check the address, topic, token and --allow-origin"}`;
  };
  connection.signal.addEventListener("abort", () => {
    socket.onmessage = socket.onclose = null;
    socket.close();
  });
  return socket;
}

function connect() {
  connection.abort();
  connection = new AbortController();
  counts = { stored: 0, received: 0 };
  controls.disabled = true;
  for (const id of ["messages", "problem", "counts"]) element(id, HTMLElement).replaceChildren();

  producer = openSocket("producer", {}, ({ result, errorMsg }) => {
    if (result === "ok") counts.stored += 1;
    else problem.textContent = `Not stored: ${errorMsg}`;
  });
  producer.onopen = () => (controls.disabled = false);

  openSocket("reader", { messageId: "earliest" }, ({ messageId, payload, errorMsg }, reader) => {
    counts.received += 1;
    messages.appendChild(document.createElement("li")).textContent = payload ?? `(${errorMsg})`;
    if (counts.received > SHOWN_MAX) messages.firstChild?.remove();
    // The broker stops sending to a reader that does not answer.
    reader.send(JSON.stringify({ messageId }));
  });
}

/** @param {string} payload */
function publish(payload) {
  producer?.send(JSON.stringify({ payload }));
}

element("connect", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  try {
    connect();
  } catch (error) {
    problem.textContent = String(error);
  }
};

element("publish", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  publish(field("text").value);
  field("text").value = "";
};

field("file").onchange = async () => {
  const lines = ((await field("file").files?.[0]?.text()) ?? "").split("\n");
  if (lines.at(-1) === "") lines.pop();
  lines.forEach(publish);
  field("file").value = "";
};
