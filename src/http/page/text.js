// Users' text. It enters the page only through this file, as text nodes, and neither hides a
// character nor changes the order of what is around it.

// Characters that cannot be seen, or that change the direction of others. Joiners are a part of the
// spelling in Persian, in Indic scripts and in emoji, so they count only after Latin or each other.
const HIDDEN = /((?![\n\t]|(?<=[^\0-\u024f\p{Cf}])[\u200c\u200d])[\p{Cc}\p{Cf}\u2028\u2029])/u;
// Two names that differ must look different.
const HIDDEN_IN_NAMES = /([\p{Cc}\p{Cf}\u2028\u2029])/u;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;
// The last string of a text that has been cut may lack its end.
const QUOTED = /"([^"\\]*(?:\\.[^"\\]*)*)("?)/s;
// More elements than this for one text would freeze the page.
const MAX_ELEMENTS = 2000;

// With `dir`, its Latin letters do not split a run of right-to-left text.
const mark = (words) => html("span", { class: "mark", dir: "ltr" }, words);
const markRest = (number) => number > 0 && mark(`${whole(number)} more`);

// Gives a function that turns any piece of `string` into nodes, with codes for what is hidden.
function revealer(string, hidden) {
  const isCrowded = string.split(hidden, 2 * MAX_ELEMENTS).length === 2 * MAX_ELEMENTS;
  const spell = (it) => `U+${it.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return (piece) => {
    const parts = piece.split(hidden);
    if (isCrowded) return [parts.map((it, at) => (at % 2 ? `‹${spell(it)}›` : it)).join("")];
    return parts.map((it, at) => (at % 2 ? mark(spell(it)) : it));
  };
}

// JSON runs from left to right, and each of its strings has its own direction. Otherwise a Hebrew
// key would change places with its value.
function withStringsApart(string, reveal) {
  const [node, parts] = [html("span", { dir: "ltr" }), string.split(QUOTED)];
  const isColoured = parts.length < 3 * MAX_ELEMENTS;
  let run = parts[0];
  for (let at = 1; at < parts.length; at += 3) {
    const [inside, quote, after] = parts.slice(at, at + 3);
    if (isColoured || RIGHT_TO_LEFT.test(inside)) {
      const kind = /^\s*:/.test(after) ? "key" : "string";
      const apart = html("span", { class: kind }, '"', html("bdi", {}, ...reveal(inside)), quote);
      node.append(...reveal(run), apart);
      run = after;
    } else {
      run += `"${inside}${quote}${after}`;
    }
  }
  node.append(...reveal(run));
  return node;
}

function text(string, limit = Infinity, hidden = HIDDEN) {
  // An even cut could split a surrogate pair.
  const shown = string.slice(0, limit).replace(/[\ud800-\udbff]$/, "");
  const reveal = revealer(shown, hidden);
  const isLikeJson = /^\s*(\{|\[\s*[-\d"[{tfn])/.test(shown);
  const content = isLikeJson ? withStringsApart(shown, reveal) : html("bdi", {}, ...reveal(shown));
  const rest = markRest(string.length - shown.length);
  return html("span", { class: "text" }, string === "" ? mark("empty") : content, rest);
}

const nameOf = (string) => text(string, Infinity, HIDDEN_IN_NAMES);

// The broker's complaints quote users' names.
const complaint = (string) => text(string, 1000);
const problemText = (string) => html("p", { class: "problem" }, complaint(string));
// A place for `report`.
const problemLine = () => html("p", { class: "problem", role: "alert", hidden: "" });

function report(node, problem) {
  node.hidden = !problem;
  patch(node, problem ? [complaint(problem)] : []);
}
