// This node's recent spikes, the latest first, and the overview's notice of them.

const SHOWN_SPIKES = 50;
const THRESHOLDS_MS = ["10", "100", "1000"];
const NOTICE_MINUTES = 5;
// As in the broker's evidence, a stage with less of a request's time is left out.
const MIN_STAGE_SHARE = 0.01;

const micros = (us) => seconds(us / 1e6);
const spikePart = (title, ...children) => html("div", { class: "part" }, html("h4", {}, title), ...children);

// The broker gives the stages in their order. The legend says all that the bar does.
function stageBar({ path_us, cause }) {
  const total = sum(Object.values(path_us));
  if (total === 0) return note("No request was in the broker for most of this wait.");
  const [track, legend] = [html("div", { class: "track", "aria-hidden": "true" }), html("ul")];
  for (const [name, us] of Object.entries(path_us)) {
    if (us < MIN_STAGE_SHARE * total) continue;
    const [tint, meaning] = STAGES.get(name) ?? ["var(--soft)", ""];
    const piece = html("span", { title: `${name}: ${micros(us)}` });
    const entry = html("li", {},
      html("span", {}, html("span", { class: "swatch" }), name), html("b", {}, micros(us)), small(meaning));
    for (const it of [piece, entry]) it.style.setProperty("--tint", tint);
    piece.style.flexGrow = us;
    track.append(piece);
    legend.append(entry);
  }
  const caveat = "The time that the shard was held up counts for whichever stage the request was in.";
  return html("div", { class: "stages" }, track, legend, STALL_CAUSES.has(cause) && note(caveat));
}

function spikeFacts({ length_us, worst_us, requests, shard, client_id, user, topic }) {
  const fact = (title, value) => value !== null && html("div", {}, html("dt", {}, title), html("dd", {}, value));
  return html("dl", {},
    fact("Length", micros(length_us)),
    fact("Longest wait", micros(worst_us)),
    // A shard that stands still does not see the requests in its sockets.
    fact("Slow requests", requests ? whole(requests) : "none seen"),
    fact("Shard", shard === null ? null : String(shard)),
    fact("Caused by client", client_id === null ? null : nameOf(client_id)),
    fact("User", user === null ? null : nameOf(user)),
    fact("Topic", topic === null ? null : topicLink(topic)));
}

function spikeParts(spike) {
  const [title, sentence] = causeOf(spike);
  const evidence = html("ul", { class: "evidence" }, ...spike.evidence.map((it) => html("li", {}, complaint(it))));
  return [
    bar(html("h3", {}, title), html("time", {}, toTheSecond(spike.unix_us / 1000))),
    note(sentence),
    spikeFacts(spike),
    spikePart("Evidence", evidence),
    spikePart("What the slowest request waited for", stageBar(spike)),
  ];
}

// A card stays while new ones arrive above it, and so keeps the focus and the selection.
class SpikeCards {
  constructor() {
    this.cards = new Map();
  }

  draw(spikes) {
    const cards = new Map();
    for (const spike of spikes) {
      // Its time differs a little in each answer, since the broker converts it from another clock.
      let key = JSON.stringify([spike.length_us, spike.worst_us, spike.shard]);
      while (cards.has(key)) key += "'";
      const card = this.cards.get(key) ?? html("article", { class: "card spike" });
      patch(card, spikeParts(spike));
      cards.set(key, card);
    }
    this.cards = cards;
    return [...cards.values()];
  }
}

function noSpikes(thresholdMs) {
  const rule = thresholdMs ? `${thresholdMs} ms` : "10 times as long as a usual request, and at least 10 ms";
  return emptyCard("No spikes to show. A spike is a time in which a request or a stall of a shard took at least ",
    rule, ". An election counts too.");
}

function thresholdChoice(chosen) {
  const option = (value) => html("option", { value }, value ? `${value} ms` : "10 times the usual");
  const select = html("select", { name: "threshold_ms" }, ...[...new Set(["", ...THRESHOLDS_MS, chosen])].map(option));
  select.value = chosen;
  return select;
}

function spikesView({ threshold_ms = "" }, broker) {
  const [choice, cards] = [thresholdChoice(threshold_ms), new SpikeCards()];
  const [body, problem] = [html("div", { class: "stack", tabindex: -1 }), problemLine()];
  const asker = new Asker((it) => report(problem, it));
  async function load() {
    const answer = await asker.ask(() => get("spikes", { max: SHOWN_SPIKES, threshold_ms: choice.value || null }));
    if (!answer || !body.isConnected) return;
    const [{ spikes, complete }, isFirstDrawing] = [answer, !body.firstChild];
    const rest = note(`These are the latest ${spikes.length}. A higher threshold reaches further back.`);
    if (spikes.length) arrange(body, cards.draw(spikes).concat(complete ? [] : rest));
    else patch(body, [noSpikes(choice.value)]);
    if (isFirstDrawing) restoreFocus(body);
  }
  choice.addEventListener("change", () => {
    amendAddress({ threshold_ms: choice.value });
    body.replaceChildren();
    load();
  });
  poll(body, REFRESH_MS, () => asker.mayRefresh && load());
  const label = html("label", {}, "Waits of at least ", choice);
  return [bar(heading(`Spikes on node ${broker.node_id}`), label), problem, body];
}

// It fits beside the overview's heading, so that nothing moves when it appears.
function spikeNotice() {
  // The header already says when the broker does not answer.
  const [node, asker] = [html("p", { class: "spiked" }), new Asker(() => {})];
  const anchor = link("spikes", {});
  poll(node, REFRESH_MS, async () => {
    const answer = asker.mayRefresh && (await asker.ask(() => get("spikes", { max: SHOWN_SPIKES })));
    if (!answer) return;
    const sinceUs = (brokerNowMs() - NOTICE_MINUTES * 60000) * 1000;
    const recent = answer.spikes.filter((it) => it.unix_us + it.length_us >= sinceUs);
    arrange(node, recent.length ? [anchor] : []);
    if (recent.length === 0) return;
    const mayBeMore = !answer.complete && recent.length === answer.spikes.length;
    const number = mayBeMore ? `${recent.length}+ spikes` : plural(recent.length, "spike");
    const longest = recent.reduce((found, it) => (it.length_us > found.length_us ? it : found));
    const which = mayBeMore ? `Longest of the latest ${recent.length}` : "Longest";
    patch(anchor, [
      new Text(`${number} in the last ${NOTICE_MINUTES} min`),
      html("span", { class: "detail" }, ` · ${which}: ${micros(longest.length_us)} · ${causeOf(longest)[0]}`),
    ]);
  });
  return node;
}
