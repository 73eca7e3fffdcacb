// Makes and changes elements. A string is always a text node here, and never markup.

// A child that is null or false is left out.
function fill(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((it) => it !== null && it !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const template = (id) => document.importNode(document.getElementById(id).content, true).firstElementChild;

// As the style has it.
const isNarrow = () => matchMedia("(max-width: 760px)").matches;

const stack = (...children) => html("div", { class: "stack" }, ...children);
const bar = (...children) => html("div", { class: "bar" }, ...children);
const several = (...children) => html("span", { class: "several" }, ...children);
const lines = (...children) => html("div", { class: "lines" }, ...children);
const small = (...words) => html("small", {}, ...words);
const code = (words) => html("code", {}, words);
const heading = (...title) => html("h2", { tabindex: -1 }, ...title);
const note = (...words) => html("p", { class: "note" }, ...words);
const emptyCard = (...words) => html("p", { class: "card empty" }, ...words);
// The tone is "good", "warn", "bad" or "plain".
const badge = (tone, words) => html("span", { class: `badge ${tone}` }, words);

const section = (name, title, ...children) =>
  html("section", { class: "stack", id: name }, html("h3", {}, title), ...children);

function button(attributes, onClick, ...children) {
  const node = html("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

// Each tile is a title, a figure and a remark.
function tiles(all) {
  const tile = ([title, figure, remark]) =>
    html("div", { class: "card" },
      html("dt", {}, title), html("dd", {}, html("b", {}, figure), html("small", {}, remark)));
  return html("dl", { class: "tiles" }, ...all.map(tile));
}

// Leaves alone each child that would look the same, so that it keeps the focus and the selection.
function patch(parent, children) {
  const old = [...parent.childNodes];
  arrange(parent, children.map((child, at) => (old[at]?.isEqualNode(child) ? old[at] : child)));
}

// Like `replaceChildren`, but the focus stays with a child that stays. If that child goes, the
// focus moves to the nearest holder around it, and never to a neighbour that Enter would open.
function arrange(parent, children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  if (!focused || focused === document.activeElement) return;
  (focused.isConnected ? focused : parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}
