// One message, as a card.

const SHOWN_HEADERS = 50;
const SHOWN_HEADER_CHARACTERS = 250;
const UNCOMMITTED = {
  aborted: ["bad", "Its transaction was aborted, so consumers that read committed messages skip it."],
  pending: ["warn", "Its transaction is open, or an earlier one in its partition is."],
};

function headerPart(content) {
  if (content === null) return mark("null");
  const string = content.base64 ?? content;
  // The style adds the label, so that it is no part of a selection.
  const node = html("span", content.base64 === undefined ? {} : { class: "base64" });
  node.append(text(string, SHOWN_HEADER_CHARACTERS));
  const showAll = button({ class: "small" }, () => arrange(node, [text(string)]), "Show all");
  if (string.length > SHOWN_HEADER_CHARACTERS) node.append(showAll);
  return node;
}

function headersField(headers) {
  const line = (it) => html("div", {}, html("b", {}, headerPart(it.name)), ": ", headerPart(it.value));
  const box = html("pre", {}, ...headers.slice(0, SHOWN_HEADERS).map(line));
  const showAll = () => arrange(box, headers.map(line));
  const rest = headers.length - SHOWN_HEADERS;
  if (rest > 0) box.append(markRest(rest), button({ class: "small" }, showAll, "Show all"));
  return field("Headers", box);
}

function messageCard(topic, { id, partition, offset, timestamp, key, value, headers, transaction }) {
  const place = link("search", { topic, by: "id", text: id, uncommitted: transaction && "on" },
    `partition ${partition}, offset ${whole(offset)}`);
  const facts = html("div", { class: "facts" }, html("time", {}, instant(timestamp)), place);
  if (transaction) {
    const [tone, title] = UNCOMMITTED[transaction];
    facts.append(fill(badge(tone, transaction), { title }));
  }
  facts.append(html("code", { title: "The message's ID" }, id));
  return html("article", { class: `card ${transaction ?? ""}`, tabindex: -1 },
    facts, valueField("Key", key), valueField("Value", value), headers.length > 0 && headersField(headers));
}
