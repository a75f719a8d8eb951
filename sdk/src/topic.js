import { NAME, check } from "./options.js";

const FORM = /^(?:(?:(persistent|non-persistent):\/\/)?([^/]+\/[^/]+)\/)?([^/]+)$/;

/** A topic's name, in any of the forms that the command line takes. */
export class Topic {
  /** @param {string} name */
  constructor(name) {
    check("topic", name, NAME);
    const [, domain = "persistent", namespace = "public/default", local] = FORM.exec(name) ?? [];
    const parts = [domain, ...namespace.split("/"), local];
    if (!parts.every(NAME[1])) {
      const forms = "topic, tenant/namespace/topic or persistent://tenant/namespace/topic";
      throw new TypeError(`${JSON.stringify(name)} is no topic's name. Write it as ${forms}.`);
    }
    this.name = `${domain}://${namespace}/${local}`;
    this.path = parts.map(encodeURIComponent).join("/");
    this.isPersistent = domain === "persistent";
  }

  /** A request does not name this, or its sender could have the responder publish wherever that may. */
  replies() {
    return new Topic(`${this.name.replace(/-partition-\d+$/, "")}-replies`);
  }
}

/** `crypto.randomUUID` is missing from pages that are served without TLS. */
export function randomName() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return `js-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
