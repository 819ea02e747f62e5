// @ts-check
// Elements and formats. Whatever comes from the service is set as text, never as markup.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function typed(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${id}`);
  return element;
}

/** @param {string} id */
export const byId = (id) => typed(id, HTMLElement);

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
export function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @type {(label: string, className: string, click: () => void) => HTMLElement} */
export function button(label, className, click) {
  const element = make("button", className, label);
  element.addEventListener("click", click);
  return element;
}

/**
 * Makes `parent` hold `wanted`, each of which has a `data-key`. A row that is already there stays,
 * with its unchanged cells, so that a refresh takes away no click, focus or selection.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} wanted
 */
export function patchRows(parent, wanted) {
  const key = (/** @type {Element} */ row) => row.getAttribute("data-key");
  const keys = new Set(wanted.map(key));
  for (const row of [...parent.children]) if (!keys.has(key(row))) row.remove();
  wanted.forEach((row, place) => {
    const old = [...parent.children].find((other) => key(other) === key(row));
    const present = parent.children.item(place);
    if (old !== present) parent.insertBefore(old ?? row, present);
    if (!old) return;
    [...row.children].forEach((cell, column) => {
      const before = old.children.item(column);
      if (!cell.isEqualNode(before)) before?.replaceWith(cell);
    });
  });
}

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} rate */
export const perSecond = (rate) =>
  rate.toLocaleString("en", { maximumFractionDigits: rate < 10 ? 1 : 0 });

/** @type {(from: string, to: string) => string} */
export function span(from, to) {
  const seconds = Math.max(0, Math.floor((Date.parse(to) - Date.parse(from)) / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (seconds < 60) return `${seconds}s`;
  if (minutes < 60) return `${minutes}m ${seconds % 60}s`;
  return hours < 24 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {string} words */
export const sentence = (words) => words.replace(/^./, (first) => first.toUpperCase());

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @type {(values: number[]) => number} */
export const sum = (values) => values.reduce((total, value) => total + value, 0);
