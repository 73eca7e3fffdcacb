// What every view uses. Users' text enters the page only through `text`, as text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const view = (name) => document.querySelector(`[data-view=${name}]`);
const mark = (words) => html("span", { class: "mark" }, words);

function button(attributes, onClick, ...children) {
  const node = html("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

// Characters that cannot be seen, or that change the direction of others. A name may have no line
// break either.
const HIDDEN = /((?![\n\t\u200d])[\p{Cc}\p{Cf}\u2028\u2029])/u;
const HIDDEN_IN_NAMES = /([\p{Cc}\p{Cf}\u2028\u2029])/u;

function text(string, limit, hidden = HIDDEN) {
  const node = html("span", { class: "text" });
  if (string === "") node.append(mark("empty"));
  // An even cut could split a surrogate pair.
  const shown = string.slice(0, limit).replace(/[\ud800-\udbff]$/, "");
  const parts = shown.split(hidden);
  const code = (part) => part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  // A node for each of very many would freeze the page.
  if (parts.length > 2000) node.append(parts.map((it, at) => (at % 2 ? `‹U+${code(it)}›` : it)).join(""));
  else parts.forEach((part, at) => node.append(at % 2 ? mark(`U+${code(part)}`) : part));
  if (shown.length < string.length) node.append(mark(`${whole(string.length - shown.length)} more`));
  return node;
}

const nameOf = (string) => text(string, Infinity, HIDDEN_IN_NAMES);

function report(node, problem) {
  node.hidden = !problem;
  node.replaceChildren(problem ? text(problem, 1000) : "");
}

// Values are strings, or bytes that are percent-encoded already.
async function get(path, parameters = {}) {
  const encode = (value) => value.encoded ?? encodeURIComponent(String(value).toWellFormed());
  const given = Object.entries(parameters).filter(([, value]) => value !== null);
  const query = given.map(([name, value]) => `${name}=${encode(value)}`).join("&");
  // Relative, for a proxy; and without the page's own user and password, which fetch refuses.
  const url = new URL(`v1/${path}?${query}`, location.origin + location.pathname);
  let response, body;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(30000) });
    body = await response.text();
  } catch {
    throw new Error("The broker does not answer.");
  }
  if (response.ok) return JSON.parse(body);
  const isJson = response.headers.get("content-type") === "application/json";
  const cause = isJson ? JSON.parse(body).error : `${response.status} ${response.statusText}`;
  throw Object.assign(new Error(cause), { status: response.status });
}

const whole = (number) => number.toLocaleString("en");
const short = (number) => String(Number(number.toPrecision(3)));

function scaled(number, step, units) {
  let at = 0;
  for (; number >= 999.5 && at < units.length - 1; at++) number /= step;
  return (number < 1 ? String(Number(number.toFixed(2))) : short(number)) + units[at];
}

const count = (number) => scaled(number, 1000, ["", " k", " M", " G"]);
const bytes = (number) => scaled(number, 1000, [" B", " kB", " MB", " GB", " TB", " PB"]);
const seconds = (number) => (number ? scaled(number * 1e6, 1000, [" µs", " ms", " s"]) : "0");
const percent = (share) => `${Number((share * 100).toFixed(1))}%`;
const known = (value, format) => (value === null ? "–" : format(value));

// Each column is a title, a function from a row to its cell, and whether that is a number.
function tabulate(table, columns, rows) {
  const style = (isNumber) => (isNumber ? { class: "number" } : {});
  const titles = columns.map(([title, , isNumber]) => html("th", style(isNumber), title));
  const cells = (row) => columns.map(([, cell, isNumber]) => html("td", style(isNumber), cell(row)));
  const body = html("tbody", {}, ...rows.map((row) => html("tr", {}, ...cells(row))));
  table.replaceChildren(html("thead", {}, html("tr", {}, ...titles)), body);
}
