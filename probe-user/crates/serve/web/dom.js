// Makes elements. A string only ever becomes a text node, so captured text stays text.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** Control characters, and the marks that reverse the direction of text. */
const ACTING = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** @param {string} text */
function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(ACTING, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  const shown = children.flat().filter((child) => child !== false && child != null);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return element;
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Attributes} attributes
 */
function dress(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    // The page's policy forbids style attributes, and allows this.
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | string} attributes or only its classes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes, ...children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return fill(dress(document.createElement(tag), all), ...children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes, ...children) {
  return fill(dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);
}

/**
 * A heading that starts with `>` is over figures.
 * @param {string[]} headings
 * @param {HTMLElement[] | HTMLTableSectionElement} rows
 */
export function table(headings, rows) {
  const cells = headings.map((it) => h("th", it.startsWith(">") ? "figure" : "", it.replace(/^>/, "")));
  const body = Array.isArray(rows) ? h("tbody", "", rows) : rows;
  return h("div", "scrolls", h("table", "", h("thead", "", h("tr", "", cells)), body));
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  return h("dl", "", pairs.flatMap(([label, fact]) => [h("dt", "", label), h("dd", "", fact)]));
}

/**
 * An empty state.
 * @param {string} title
 * @param {Child[]} advice
 */
export function notice(title, ...advice) {
  return h("div", "notice", h("h2", "", title), h("p", "", advice));
}

/** @param {unknown} error */
export function failure(error) {
  return h("p", { class: "failure", role: "alert" }, error instanceof Error ? error.message : String(error));
}

/**
 * A labelled choice, which also takes a value that only a link has.
 * @param {string} label
 * @param {string} name
 * @param {URLSearchParams} query
 * @param {[string, string][]} options each value with its words
 */
export function choice(label, name, query, options) {
  const chosen = query.get(name) ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, words]) => h("option", { value, selected: value === chosen }, words));
  return h("label", "", label, h("select", { name }, items));
}

/**
 * @param {string} path
 * @param {Record<string, string | number> | URLSearchParams} query
 */
export function address(path, query = {}) {
  const pairs = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const text = new URLSearchParams(pairs.filter(([, value]) => value !== "").map((pair) => pair.map(String)));
  return `#/${path}${text.size ? `?${text}` : ""}`;
}

/**
 * Copies a form's fields into the query and the address bar.
 * @param {HTMLFormElement} form
 * @param {Route} route
 */
export function keep(form, { path, query }) {
  new FormData(form).forEach((value, name) => query.set(name, String(value)));
  history.replaceState(null, "", address(path.join("/"), query));
}
