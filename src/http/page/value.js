// A message's key or value, as JSON, text, hex or base64. The broker gives a string for valid UTF-8,
// `{base64}` for other bytes, and null for none.

const SHOWN_CHARACTERS = 20000;
const SHOWN_HEX_BYTES = 2048;
// Indenting without end would take space in the square of a value's depth.
const MAX_INDENT = 32;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

function isJson(string) {
  try {
    return /^\s*[[{]/.test(string) && Boolean(JSON.parse(string));
  } catch {
    return false;
  }
}

// Works on the tokens, since parsing would round numbers, and drop or reorder keys. Only the escapes
// in strings are resolved, so that any script can be read.
function indented(json) {
  let depth = 0;
  const newLine = (step) => `\n${"  ".repeat(Math.min((depth += step), MAX_INDENT))}`;
  const spaced = (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token === ":") return ": ";
    return token[0] === '"' ? JSON.stringify(JSON.parse(token)) : token.replace(/\s/g, "");
  };
  return json.match(JSON_TOKEN).map(spaced).join("");
}

function bytesOf(content) {
  if (content.base64 === undefined) return new TextEncoder().encode(content);
  const decoded = atob(content.base64);
  return new Uint8Array(decoded.length).map((_, at) => decoded.charCodeAt(at));
}

const hexOf = (data, separator) => Array.from(data, (it) => it.toString(16).padStart(2, "0")).join(separator);

function hexDump(data, limit) {
  const width = isNarrow() ? 8 : 16;
  const [rows, end] = [[], Math.min(data.length, limit)];
  const digits = Math.max(4, end.toString(16).length);
  for (let at = 0; at < end; at += width) {
    const row = data.subarray(at, at + width);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    rows.push(`${at.toString(16).padStart(digits, "0")}  ${hexOf(row, " ").padEnd(3 * width)} ${letters}`);
  }
  return html("span", { class: "hex" }, rows.join("\n"), markRest(data.length - end));
}

// The ways to show it, the best first. Each gives a node and whether that is cut, and what to copy.
function formsOf(content, data) {
  const written = (shown, copied) => ({
    draw(isWhole) {
      const [string, limit] = [shown(), isWhole ? Infinity : SHOWN_CHARACTERS];
      return [text(string, limit), string.length > limit];
    },
    copied: () => copied,
  });
  const hex = {
    draw(isWhole) {
      const limit = isWhole ? Infinity : SHOWN_HEX_BYTES;
      return [hexDump(data, limit), data.length > limit];
    },
    copied: () => hexOf(data, ""),
  };
  const { base64 } = content;
  if (base64 !== undefined) return { Hex: hex, Base64: written(() => base64, base64) };
  const json = isJson(content) ? { JSON: written(() => indented(content), content) } : {};
  return { ...json, Text: written(() => content, content), Hex: hex };
}

function field(title, ...children) {
  const attributes = { class: "field", role: "group", "aria-label": title };
  return html("div", attributes, html("h4", {}, title), ...children);
}

function valueField(title, content) {
  if (!content) return field(title, html("pre", {}, mark(content === null ? "null" : "empty")));
  const data = bytesOf(content);
  const [forms, box] = [formsOf(content, data), html("pre", { tabindex: 0 })];
  let chosen;
  function show(name, isWhole = false) {
    const [node, isCut] = (chosen = forms[name]).draw(isWhole);
    const rest = isCut ? [button({ class: "small" }, () => show(name, true), "Show all")] : [];
    arrange(box, [node, ...rest]);
    for (const it of choices) it.ariaPressed = it.textContent === name;
  }
  const choices = Object.keys(forms).map((name) => button({ class: "small" }, () => show(name), name));
  show(choices[0].textContent);
  const size = html("span", { class: "size", title: plural(data.length, "byte") }, bytes(data.length));
  const tools = html("div", { class: "tools" }, size, ...choices, copyButton(() => chosen.copied()));
  return field(title, box, tools);
}
