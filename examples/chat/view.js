// The page. What people write is only ever set as `textContent`, so markup in it stays text.

const SHOWN_MAX = 1000;
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @param {string} name */
const field = (name) => /** @type {HTMLInputElement} */ (find(`input[name=${name}]`));

/** @type {Map<string | undefined, HTMLElement>} */
const unsent = new Map();

/** @param {(name: string, room: string) => Promise<void>} chat Runs for as long as the visit lasts. */
export function onJoin(chat) {
  const button = /** @type {HTMLButtonElement} */ (find("#join button"));
  find("#loading").remove();
  button.disabled = false;
  find("#join").onsubmit = async (event) => {
    event.preventDefault();
    [button.disabled, find("#problem").hidden] = [true, true];
    try {
      await chat(field("name").value, field("room").value);
    } catch (error) {
      find("#problem").textContent = error instanceof Error ? error.message : String(error);
      find("#problem").hidden = false;
    }
    button.disabled = false;
  };
}

/**
 * @param {string} room
 * @param {(text: string) => void} onSend
 */
export function enterRoom(room, onSend) {
  document.title = find("h1").textContent = `# ${room}`;
  [find("#join").hidden, find("main").hidden] = [true, false];
  const input = field("text");
  input.focus();
  find("#compose").onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) onSend(input.value);
    input.value = "";
    find("#history").scrollTop = 0;
  };
}

/** @param {string[]} states Of each connection. The worst is shown. */
export function showStatus(states) {
  const labels = { closed: "Disconnected", reconnecting: "Reconnecting…", connected: "Connected" };
  const [state, label] = Object.entries(labels).find(([it]) => states.includes(it)) ?? [];
  Object.assign(find("#status"), { hidden: false, className: state, textContent: label });
}

/** @param {{ name: string, text: string, time: Date, isOwn: boolean }} line */
export function showMessage({ name, text, time, isOwn }) {
  const list = find("#messages");
  list.append(bubble(name, text, clock.format(time), isOwn));
  if (list.childElementCount > SHOWN_MAX) list.firstElementChild?.remove();
}

/**
 * @param {string} draft
 * @param {string} name
 * @param {string} text
 */
export function showUnsent(draft, name, text) {
  unsent.set(draft, find("#unsent").appendChild(bubble(name, text, "Sending…", true)));
}

/** @param {string | undefined} draft */
export function removeUnsent(draft) {
  unsent.get(draft)?.remove();
  unsent.delete(draft);
}

/**
 * @param {string} draft
 * @param {Error} error
 */
export function markFailed(draft, error) {
  unsent.get(draft)?.querySelector("small")?.replaceWith(element("small", "failed", error.message));
}

/**
 * @param {string} name
 * @param {string} text
 * @param {string} note
 * @param {boolean} isOwn
 */
function bubble(name, text, note, isOwn) {
  const item = element("li", isOwn ? "own" : "", "");
  item.append(element("bdi", "name", name), element("small", "", note), element("p", "text", text));
  return item;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {string} textContent
 */
function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}
