// Builds elements. A string always becomes a text node, so nothing that a user wrote is ever parsed as markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly Leaf[])[]} Content */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @param {readonly Content[]} content
 * @returns {Node[]}
 */
function nodesOf(content) {
  return content.flatMap((item) => {
    if (item === false || item === null || item === undefined || item === "") return [];
    if (item instanceof Node) return [item];
    return typeof item === "object" ? nodesOf(item) : [document.createTextNode(String(item))];
  });
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(content));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} [attributes] A function is a handler, such as `onclick`.
 * @param {...Content} content
 */
export function h(tag, attributes = {}, ...content) {
  return fill(document.createElement(tag), attributes, content);
}

/** @param {string} tag @param {Attributes} attributes @param {...Content} content */
export function svg(tag, attributes, ...content) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** @param {string} classes @param {...Content} content */
export const div = (classes, ...content) => h("div", { class: classes || null }, ...content);

/** @param {string} classes @param {...Content} content */
export const span = (classes, ...content) => h("span", { class: classes || null }, ...content);

/** A place for `render` to fill, which takes no room in the layout itself. */
export const slot = () => div("slot");

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/** @param {Node} shown @param {Node} wanted */
function update(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of Array.from(wanted.attributes)) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown instanceof HTMLElement && wanted instanceof HTMLElement) shown.onclick = wanted.onclick;
  render(shown, Array.from(wanted.childNodes));
}

/**
 * Makes `parent` show `content` by changing only what differs, so that live figures disturb neither the focus nor a
 * selection. Siblings are told apart by `data-key`. Of handlers it carries over `onclick` alone, so keep inputs out.
 * @param {Element} parent
 * @param {...Content} content
 */
export function render(parent, ...content) {
  const wanted = nodesOf(content);
  const spare = Array.from(parent.childNodes);
  const nodes = wanted.map((node) => {
    const index = spare.findIndex((shown) => identity(shown) === identity(node));
    if (index < 0) return node;
    const [shown] = spare.splice(index, 1);
    update(shown, node);
    return shown;
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

let lastId = 0;

export const uniqueId = () => `id-${++lastId}`;
