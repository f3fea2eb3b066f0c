// Builds elements. A string always becomes a text node, so users' text stays text.

const SVG_TAGS = new Set(["svg", "line", "polyline", "circle", "text"]);

// These could reorder the text around them, or break its line, so they are spelled out.
const DISGUISES = /[\u2028-\u202e\u2066-\u2069]/g;

export const plain = (text) =>
  text.replace(DISGUISES, (control) => `\\u${control.charCodeAt(0).toString(16)}`);

const nodesOf = (children) =>
  children.flat().map((child) => (typeof child === "string" ? plain(child) : child));

export function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...nodesOf(children));
  return node;
}

// Leaves it alone if nothing has changed, and with it the selection and the scroll position.
export function fill(parent, ...children) {
  const fresh = parent.cloneNode(false);
  fresh.append(...nodesOf(children));
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

export function table(headings, rows) {
  const row = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el(tag, {}, cell)),
    );
  return el(
    "div",
    { class: "card" },
    el(
      "table",
      {},
      row("th", headings),
      rows.map((cells) => row("td", cells)),
    ),
  );
}

export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value !== "");
  return el(
    "dl",
    { class: "card" },
    shown.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );
}
