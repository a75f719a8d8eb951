// Tenants, namespaces, topics and components, each with its paths in the API and its link in the console.

export const PARTITIONS_MAX = 1024;
export const WORD_HELP = "Letters, digits and - _ = : .";

/**
 * A browser would resolve dots in a path, and so send the request to the parent of what was meant.
 * @param {string} name
 */
export function segment(name) {
  if (["", ".", ".."].includes(name)) throw new Error(`a name cannot be “${name}”`);
  return encodeURIComponent(name);
}

/** As in Pulsar, the admin API decodes a subscription's name twice. @param {string} name */
const subscriptionSegment = (name) => segment(segment(name));

export class Tenant {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.admin = `/admin/v2/tenants/${segment(name)}`;
    this.api = `/api/v1/tenants/${segment(name)}`;
    this.link = `#/tenants/${segment(name)}`;
  }

  /** @returns {string} The path that lists its namespaces. */
  get namespaces() {
    return `/admin/v2/namespaces/${segment(this.name)}`;
  }
}

export class Namespace {
  /** @param {string} tenant @param {string} local */
  constructor(tenant, local) {
    this.tenant = new Tenant(tenant);
    this.local = local;
    this.name = `${tenant}/${local}`;
    this.path = `${segment(tenant)}/${segment(local)}`;
    this.admin = `/admin/v2/namespaces/${this.path}`;
    this.link = `#/namespaces/${this.path}`;
  }

  /** @param {string} name As `tenant/namespace`. */
  static parse(name) {
    const [tenant, local] = name.split("/");
    return new Namespace(tenant, local);
  }
}

export class Topic {
  /** @param {string} domain @param {Namespace} namespace @param {string} local */
  constructor(domain, namespace, local) {
    this.domain = domain;
    this.namespace = namespace;
    this.local = local;
    this.name = `${domain}://${namespace.name}/${local}`;
    this.isPersistent = domain === "persistent";
    const path = `${segment(domain)}/${namespace.path}/${segment(local)}`;
    this.admin = `/admin/v2/${path}`;
    this.api = `/api/v1/topics/${path}`;
    this.link = `#/topics/${path}`;
  }

  /** Takes the short forms too, as the command line does. @param {string} name */
  static parse(name) {
    const match = /^(?:(?:(persistent|non-persistent):\/\/)?([^/]+)\/([^/]+)\/)?([^/]+)$/.exec(name);
    if (!match) throw new Error(`“${name}” is not a topic’s name; write it as tenant/namespace/topic`);
    const [, domain = "persistent", tenant = "public", namespace = "default", local] = match;
    return new Topic(domain, new Namespace(tenant, namespace), local);
  }

  /** @param {number} index */
  partition(index) {
    return new Topic(this.domain, this.namespace, `${this.local}-partition-${index}`);
  }

  /** The partitioned topic that this is a partition of, or null. */
  get whole() {
    const match = /^(.+)-partition-\d+$/s.exec(this.local);
    return match && new Topic(this.domain, this.namespace, match[1]);
  }

  /** Which partition this is, or -1. */
  get index() {
    return this.whole ? Number(this.local.split("-").at(-1)) : -1;
  }

  /** @param {string} name */
  subscription(name) {
    return {
      admin: `${this.admin}/subscription/${subscriptionSegment(name)}`,
      api: `${this.api}/subscriptions/${segment(name)}`,
      link: `${this.link}/subscriptions/${segment(name)}`,
    };
  }
}

/** A function, a source or a sink. */
export class Component {
  static KINDS = ["function", "source", "sink"];

  /** @param {string} kind @param {Namespace} namespace @param {string} local */
  constructor(kind, namespace, local) {
    this.kind = kind;
    this.title = kind[0].toUpperCase() + kind.slice(1);
    this.namespace = namespace;
    this.local = local;
    const path = `${kind}s/${namespace.path}/${segment(local)}`;
    this.admin = `/admin/v3/${path}`;
    this.api = `/api/v1/${path}`;
    this.link = `#/${path}`;
  }
}
