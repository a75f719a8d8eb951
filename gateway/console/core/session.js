// Who is signed in, and what they administer. This only decides what to offer: the broker checks every request.

import { call, get, storedToken } from "./api.js";

/** @import { Identity } from "./types.js" */

/** Fires "change" when its tenants have been read again. */
export class Session extends EventTarget {
  /** @type {string[]} */
  tenants = [];

  /** @param {Identity} identity */
  constructor({ role, isSuperuser, cluster, version }) {
    super();
    this.role = role;
    this.isSuperuser = isSuperuser;
    this.cluster = cluster;
    this.version = version;
    /** Otherwise the broker asks for no credentials, and has no use for grants. */
    this.isGuarded = role !== null;
  }

  /** @param {string | null} token @returns {Promise<Identity>} */
  static identify(token) {
    return call("GET", "/api/v1/me", { token });
  }

  static async open() {
    const session = new Session(await Session.identify(storedToken()));
    await session.loadTenants();
    return session;
  }

  async loadTenants() {
    this.tenants = await get("/api/v1/tenants");
    this.dispatchEvent(new Event("change"));
    return this.tenants;
  }

  /** @param {{name: string}} tenant */
  administers(tenant) {
    return this.isSuperuser || this.tenants.includes(tenant.name);
  }
}
