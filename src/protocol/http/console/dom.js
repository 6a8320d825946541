// Making elements. A string only ever becomes a text node, so nothing that a client sent is read as markup.

// Control characters, and those that are invisible or turn the text around them.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

export const visible = (text) => text.replace(HIDDEN, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);

const isShown = (value) => value !== null && value !== undefined && value !== false;

const nodes = (children) =>
  children.flat(Infinity).filter(isShown).map((child) => (child instanceof Node ? child : visible(String(child))));

function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** `tag` may have classes, as in "p.dim". A plain object before the children holds attributes and listeners. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  return dress(element, attributes, children);
}

export const svg = (tag, attributes, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children. The keyboard's focus goes to the new one that has the same id. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...nodes(children));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** For what is drawn again and again: it leaves a selection and a click under way alone if nothing has changed. */
export function update(parent, ...children) {
  const next = dress(parent.cloneNode(), {}, children);
  if (!next.isEqualNode(parent)) fill(parent, [...next.childNodes]);
}
