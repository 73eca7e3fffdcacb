// The search for messages.

const PAGE_MESSAGES = 25;
const SHOWN_CHARACTERS = 1000;
const SHOWN_HEADERS = 50;
const HINTS = { key: "order-1234", base64: "/wA=", header: "name=value", id: "kmq-… or a message-id" };

function field(content, limit = SHOWN_CHARACTERS) {
  if (content === null) return mark("null");
  const string = content.base64 ?? content;
  const node = html("span");
  const show = (most) =>
    node.replaceChildren(content.base64 === undefined ? "" : mark("base64"), text(string, most));
  show(limit);
  if (string.length > limit) node.append(" ", button({ class: "link" }, () => show(Infinity), "Show all"));
  return node;
}

function messageCard({ id, partition, offset, timestamp, key, value, headers }) {
  // A producer may give any number.
  const date = new Date(timestamp);
  const time = isNaN(date) ? `${timestamp} ms` : date.toISOString().replace("T", " ").replace("Z", " UTC");
  const row = (title, ...content) => [html("dt", {}, title), html("dd", {}, html("pre", {}, ...content))];
  const header = (it) => html("div", {}, html("b", {}, field(it.name, 250)), ": ", field(it.value, 250));
  const shown = headers.slice(0, SHOWN_HEADERS).map(header);
  if (shown.length < headers.length) shown.push(mark(`${whole(headers.length - shown.length)} more`));
  const place = ` · partition ${partition} · offset ${whole(offset)}`;
  return html("article", { class: "card" },
    html("div", { class: "bar" }, html("span", {}, html("time", {}, time), place), html("code", {}, id)),
    html("dl", {},
      ...row("Key", field(key)),
      ...row("Value", field(value)),
      ...(shown.length ? row("Headers", ...shown) : [])));
}

function fromBase64(string) {
  try {
    const escape = (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
    return { encoded: [...atob(string)].map(escape).join("") };
  } catch {
    throw new Error("That is not base64.");
  }
}

class Search {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    this.fields = this.find("form").elements;
    const { topic, by, text: input } = this.fields;
    const hint = () => (input.placeholder = HINTS[by.value]);
    hint();
    by.addEventListener("change", hint);
    for (const event of ["focus", "input"]) topic.addEventListener(event, () => this.suggest());
    this.find(".more").addEventListener("click", () => this.load(this.query));
    // Results are shown only under the form that asked for them.
    for (const event of ["input", "change"]) this.find("form").addEventListener(event, () => this.dropStale());
    this.find("form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.start();
    });
  }

  open(topic) {
    this.fields.topic.value = topic;
    this.dropStale();
    addEventListener("hashchange", () => this.fields.text.focus(), { once: true });
    location.hash = "search";
  }

  async suggest() {
    const prefix = this.fields.topic.value;
    const { topics } = await get("topics", { prefix, max: 20 }).catch(() => ({ topics: [] }));
    if (prefix !== this.fields.topic.value) return;
    this.find("datalist").replaceChildren(...topics.map((it) => html("option", { value: it.topic })));
  }

  question() {
    return JSON.stringify([...new FormData(this.find("form"))]);
  }

  dropStale() {
    if (this.query?.question !== this.question()) this.clear();
  }

  // Without the query, a reply that is still on its way is dropped too.
  clear() {
    this.query = null;
    for (const part of [".messages", ".summary"]) this.find(part).replaceChildren();
    this.find(".more").hidden = true;
    report(this.find(".problem"), null);
  }

  start() {
    const { topic, by, text: input, within, uncommitted } = this.fields;
    this.clear();
    this.query = {
      question: this.question(),
      topic: topic.value.trim(),
      target: [by.value, input.value],
      since: within.value ? Date.now() - 1000 * within.value : null,
      uncommitted: uncommitted.checked,
      cursor: null,
      errors: new Set(),
    };
    this.load(this.query);
  }

  async load(query) {
    const { topic, target: [by, sought], since, uncommitted, cursor, errors } = query;
    const [more, summary, messages] = [".more", ".summary", ".messages"].map(this.find);
    [more.hidden, summary.textContent] = [true, "Searching…"];
    let page, failure;
    try {
      const target = by === "base64" ? { key: fromBase64(sought) } : { [by]: sought };
      const parameters = { ...target, since, uncommitted, cursor, max: PAGE_MESSAGES };
      page = await get(`topics/${encodeURIComponent(topic)}/messages`, parameters);
    } catch (error) {
      failure = error.message;
    }
    if (query !== this.query) return;
    if (page) {
      query.cursor = page.cursor;
      page.errors?.forEach((error) => errors.add(error));
      messages.append(...page.messages.map(messageCard));
    }
    const gaps = errors.size ? `Matches may be missing: ${[...errors].join("; ")}` : null;
    report(this.find(".problem"), failure ?? gaps);
    more.hidden = !query.cursor;
    const found = messages.children.length;
    const tally = `${whole(found)} message${found === 1 ? "" : "s"}, newest first`;
    if (query.cursor) summary.textContent = `${tally}. More may match.`;
    else if (found) summary.textContent = `${tally}.`;
    else summary.textContent = failure ? "" : "No message matches.";
  }
}
