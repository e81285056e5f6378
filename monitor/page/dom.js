// DOM and formatting helpers. All text reaches the page through these as text nodes, and is never parsed as markup.

/** Return the element with this `id`. */
export const getElement = (id) => document.getElementById(id);

/** Create an element, as in `createElement("li.fresh", {title}, "text", child)`. The properties are optional. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    const { style, dataset, ...properties } = children.shift();
    Object.assign(node, properties);
    Object.assign(node.style, style);
    Object.assign(node.dataset, dataset);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const renderedMarkup = new WeakMap();

/** Replace the children of `node` unless they are unchanged, so that clicks, focus and selections in it survive. */
export function setChildren(node, ...children) {
  const container = createElement("div", ...children);
  const markup = container.innerHTML;
  if (renderedMarkup.get(node) !== markup) node.replaceChildren(...container.childNodes);
  renderedMarkup.set(node, markup);
}

/** Create a table from an array of `headings`, and `rows` that are arrays of cells. */
export function createTable(headings, rows) {
  const createRow = (tag, cells) => createElement("tr", cells.map((cell) => createElement(tag, cell)));
  return createElement("table", createRow("th", headings), rows.map((cells) => createRow("td", cells)));
}

const noticeConditions = new WeakMap();

/** Show `text` for four seconds or, if `isError`, until it is dismissed or `isResolved()` is true. Return its element. */
export function showNotice(text, isError = false, isResolved = () => false) {
  const [list, notice] = [getElement("notices"), createElement(isError ? "p.no" : "p.go", `${isError ? "✕" : "✓"} ${text}`)];
  if (isError) notice.append(createElement("button", { onclick: () => notice.remove() }, "Dismiss"));
  else setTimeout(() => notice.remove(), 4000);
  if (isError) [...list.children].find((other) => other.textContent === notice.textContent)?.remove();
  noticeConditions.set(notice, isResolved);
  list.append(notice);
  while (list.children.length > 4) (list.querySelector(".go") ?? list.firstChild).remove();
  return notice;
}

/** Remove each notice whose cause has gone. */
export function removeResolvedNotices() {
  for (const notice of [...getElement("notices").children]) if (noticeConditions.get(notice)()) notice.remove();
}

/** Ignore all but the first click of a double click on the buttons in `node`, which may replace each other. */
export function ignoreDoubleClicks(node) {
  node.addEventListener("click", (event) => {
    if (event.detail < 2 || !event.target.matches("button")) return;
    event.preventDefault();
    event.stopPropagation();
  }, true);
}

/** Format `seconds` as M:SS. */
export function formatDuration(seconds) {
  const total = Math.max(0, Math.floor(seconds));
  return `${Math.floor(total / 60)}:${String(total % 60).padStart(2, "0")}`;
}

/** Format `seconds` as "5 s ago" or "2 min ago". */
export const formatAge = (seconds) => (seconds < 60 ? `${Math.floor(seconds)} s ago` : `${Math.floor(seconds / 60)} min ago`);
/** Format a `fraction` of 1 as a whole percentage. */
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
/** Format `value` with three significant digits, or five from 1000 on. */
export const formatNumber = (value) => String(Math.abs(value) < 1e-9 ? 0 : +value.toPrecision(Math.abs(value) < 1000 ? 3 : 5));
/** Format `bytes` in MB or GB. */
export const formatSize = (bytes) => (bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);
